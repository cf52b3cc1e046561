//! What instances cost an hour: AWS's price list, the spot market, and reservations that are paid for already.

use std::collections::BTreeMap;

use ebbtide_model::config::Commitment;
use ebbtide_model::provider::ProviderError;
use ebbtide_model::{Labels, Name, Selector, Time, keys, offering_name};
use serde_json::{Value, json};

use super::api::{Api, MOST_PAGES, filter};
use super::instances;
use crate::providers::shared::aws::signed::Service;
use crate::providers::shared::aws::xml::Xml;
use crate::providers::shared::now;

pub type Prices = BTreeMap<Name, f64>;

/// By instance type.
pub async fn on_demand(api: &Api) -> Result<Prices, ProviderError> {
    let (shared, metal) = tokio::try_join!(
        price_list(api, "Shared", "Compute Instance"),
        price_list(api, "Dedicated", "Compute Instance (bare metal)"),
    )?;
    if shared.is_empty() {
        return Err(ProviderError::Unavailable(format!("AWS's price list has no price for {}", api.config.region)));
    }
    Ok(metal.into_iter().chain(shared).collect())
}

async fn price_list(api: &Api, tenancy: &str, family: &str) -> Result<Prices, ProviderError> {
    let filters = [
        ("regionCode", api.config.region.as_str()),
        ("operatingSystem", "Linux"),
        ("preInstalledSw", "NA"),
        ("capacitystatus", "Used"),
        ("marketoption", "OnDemand"),
        ("tenancy", tenancy),
        ("productFamily", family),
    ]
    .map(|(field, value)| json!({"Type": "TERM_MATCH", "Field": field, "Value": value}));
    let mut request = json!({"ServiceCode": "AmazonEC2", "MaxResults": 100, "Filters": filters});
    let mut prices = Prices::new();
    for _ in 0..MOST_PAGES {
        let page = api.json(Service::Pricing, "AWSPriceListService.GetProducts", &request).await?;
        prices.extend(page["PriceList"].as_array().into_iter().flatten().filter_map(read_product));
        match page["NextToken"].as_str() {
            None | Some("") => return Ok(prices),
            Some(token) => request["NextToken"] = token.into(),
        }
    }
    Err(ProviderError::Unavailable("the pages of GetProducts do not end".into()))
}

/// Each product is a JSON document within a string. Some hold a price of zero, which is no price.
fn read_product(text: &Value) -> Option<(Name, f64)> {
    let product: Value = serde_json::from_str(text.as_str()?).ok()?;
    let terms = product["terms"]["OnDemand"].as_object()?.values();
    let units = terms.filter_map(|term| term["priceDimensions"].as_object()).flat_map(|all| all.values());
    let amounts = units.filter_map(|it| it["pricePerUnit"]["USD"].as_str().or(it["pricePerUnit"]["CNY"].as_str()));
    let price = amounts.filter_map(|amount| amount.parse::<f64>().ok()).find(is_price)?;
    Some((product["product"]["attributes"]["instanceType"].as_str()?.into(), price))
}

fn is_price(amount: &f64) -> bool {
    amount.is_finite() && *amount > 0.0
}

/// By offering.
pub async fn spot(api: &Api) -> Result<Prices, ProviderError> {
    let products = ["Linux/UNIX", "Linux/UNIX (Amazon VPC)"];
    let request = json!({"StartTime": now().whole_second().timestamp().to_string(), "ProductDescription": products});
    let mut quotes = api.describe("DescribeSpotPriceHistory", request, "spotPriceHistorySet", read_quote).await?;
    if quotes.is_empty() {
        return Err(ProviderError::Unavailable("DescribeSpotPriceHistory gave no price".into()));
    }
    quotes.sort_by_key(|(since, ..)| *since);
    Ok(quotes.into_iter().map(|(_, offering, price)| (offering, price)).collect())
}

fn read_quote(item: &Xml) -> Option<(Option<Time>, Name, f64)> {
    let offering = offering_name(item.text("instanceType"), item.text("availabilityZone"), true);
    Some((item.value("timestamp"), offering, item.value::<f64>("spotPrice").filter(is_price)?))
}

/// The open capacity reservations, which EC2 fills with any matching instance of the account. So each counts for the
/// places that are free or hold an instance of ours, and not for those that others have taken.
pub async fn reservations(api: &Api) -> Result<Vec<Commitment>, ProviderError> {
    let request = json!({"Filter": [filter("state", &["active"])]});
    let found = api.describe("DescribeCapacityReservations", request, "capacityReservationSet", read_reservation);
    let found = found.await?;
    let ours =
        if found.is_empty() { Vec::new() } else { instances::find(api, &instances::owner_tags(&api.config)).await? };
    let mut commitments = Vec::new();
    for Reservation { id, covers, total, free } in found {
        let used = ours.iter().filter(|it| it.is_alive() && it.reservation == id).count();
        let count = Some(total.min(free.saturating_add(used as u32))).filter(|count| *count > 0);
        if count.is_some() {
            commitments.push(Commitment { name: id, covers: Some(covers), count, ..Commitment::default() });
        }
    }
    commitments.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(commitments)
}

struct Reservation {
    id: Name,
    covers: Selector,
    total: u32,
    free: u32,
}

/// `None` for one that a plain launch would not land in.
fn read_reservation(item: &Xml) -> Option<Reservation> {
    let is_open = item.text("state") == "active"
        && item.text("instanceMatchCriteria") == "open"
        && item.text("instancePlatform") == "Linux/UNIX"
        && item.text("tenancy") == "default"
        && ["", "default"].contains(&item.text("reservationType"))
        && item.text("interruptible") != "true"
        && item.text("placementGroupArn").is_empty()
        && item.text("outpostArn").is_empty();
    let labels = [(keys::INSTANCE_TYPE, item.text("instanceType")), (keys::ZONE, item.text("availabilityZone"))];
    is_open.then_some(Reservation {
        id: item.text("capacityReservationId").into(),
        covers: Selector::from_labels(&Labels::from_iter(labels)),
        total: item.value("totalInstanceCount")?,
        free: item.value("availableInstanceCount")?,
    })
}
