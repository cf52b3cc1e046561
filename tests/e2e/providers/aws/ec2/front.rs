//! What EC2 does and moto lacks: prices, images, reservations, pages, lag, stock-outs and client tokens.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, MutexGuard};

use http::StatusCode;
use reqwest::Url;
use serde_json::{Value, json};

use super::super::FAKE_KEY;
use crate::providers::gate::{Call, forward, loopback_client};

pub type Form = BTreeMap<String, String>;
type Answer = (StatusCode, String);

/// The types that moto is asked for, with their price on demand. The price list does hold zeros.
const TYPES: [(&str, f64); 10] = [
    ("a1.large", 0.051),
    ("c5.large", 0.085),
    ("g4ad.xlarge", 0.379),
    ("g4dn.xlarge", 0.526),
    ("m5.large", 0.096),
    ("m5.metal", 4.608),
    ("m5.xlarge", 0.192),
    ("m6g.large", 0.077),
    ("r5.large", 0.0),
    ("t3.medium", 0.0416),
];
const OVERRIDES: &str = "LaunchTemplateConfigs.1.Overrides.";
const COUNT: &str = "TargetCapacitySpecification.TotalTargetCapacity";

#[derive(Default)]
pub struct Script {
    /// Every call of an action fails with this code.
    pub errors: BTreeMap<&'static str, &'static str>,
    /// The actions that find nothing.
    pub empty: BTreeSet<&'static str>,
    /// How many more instances each group can get.
    pub stock: BTreeMap<String, usize>,
    /// The types that no fleet gets, each with the error's code.
    pub sold_out: BTreeMap<&'static str, &'static str>,
    /// Each gives EKS's images new ids.
    pub release: u32,
    /// Added to every spot price, which is otherwise half the price on demand.
    pub spot_surcharge: f64,
    /// The items of `DescribeCapacityReservations`.
    pub reservations: String,
    /// Replaced in each description of instances.
    pub rewrite: Option<(&'static str, &'static str)>,
    /// Each call, by the name of its right.
    pub calls: Vec<(String, Form)>,
    tokens: BTreeMap<String, (Form, String)>,
    /// moto takes long over these, and they never change.
    shapes: BTreeMap<String, String>,
}

pub struct Front {
    script: Mutex<Script>,
    http: reqwest::Client,
    port: u16,
}

pub fn image(parameter: &str, release: u32) -> String {
    let mut hasher = DefaultHasher::new();
    (parameter, release).hash(&mut hasher);
    format!("ami-{:017x}", hasher.finish())
}

/// The text of each element of that name.
pub fn texts<'a>(xml: &'a str, name: &str) -> Vec<&'a str> {
    xml.split(&format!("<{name}>")).skip(1).filter_map(|rest| rest.split('<').next()).collect()
}

fn decode(form: &str) -> Form {
    Url::parse(&format!("http://form.invalid/?{form}")).unwrap().query_pairs().into_owned().collect()
}

fn success(action: &str, xml: &str) -> Answer {
    (StatusCode::OK, format!("<{action}Response>{xml}</{action}Response>"))
}

fn failure(code: &str, is_json: bool) -> Answer {
    let message = format!("refused {FAKE_KEY}");
    let xml =
        format!("<Response><Errors><Error><Code>{code}</Code><Message>{message}</Message></Error></Errors></Response>");
    (StatusCode::BAD_REQUEST, if is_json { json!({"__type": code, "message": message}).to_string() } else { xml })
}

fn with_last(xml: &str, element: &str) -> String {
    let end = xml.rfind("</").unwrap();
    format!("{}{element}{}", &xml[..end], &xml[end..])
}

impl Front {
    pub fn new(port: u16) -> Self {
        Self { script: Mutex::default(), http: loopback_client(), port }
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }

    /// moto tells the service from the signature's scope, and checks nothing else of it.
    pub fn to_moto(&self, service: &str, path: &str) -> reqwest::RequestBuilder {
        let scope = format!("AWS4-HMAC-SHA256 Credential={FAKE_KEY}/20260101/us-east-1/{service}/aws4_request, x");
        self.http.post(format!("http://127.0.0.1:{}{path}", self.port)).header("authorization", scope)
    }

    async fn ask_moto(&self, form: &Form) -> Answer {
        let response = self.to_moto("ec2", "/").form(form).send().await.unwrap();
        (response.status(), response.text().await.unwrap())
    }

    pub async fn answer(&self, call: Call) -> Answer {
        let header = |name: &str| call.headers().get(name).map_or("", |value| value.to_str().unwrap()).to_owned();
        let (service, target) = (header("authorization").split('/').nth(3).unwrap().to_owned(), header("x-amz-target"));
        let body = String::from_utf8_lossy(call.body()).into_owned();
        let form = decode(if service == "ec2" { &body } else { call.uri().query().unwrap_or_default() });
        let action = match (form.get("Action"), target.split_once('.')) {
            (Some(action), _) => action.clone(),
            (None, Some((_, action))) => action.to_owned(),
            (None, None) => "DescribeCluster".to_owned(),
        };
        self.script().calls.push((format!("{service}:{action}"), form.clone()));
        let error = self.script().errors.get(action.as_str()).copied();
        let is_empty = self.script().empty.contains(action.as_str());
        match (service.as_str(), error) {
            (_, Some(code)) => failure(code, !form.contains_key("Action")),
            ("ec2", _) if is_empty => success(&action, ""),
            (_, _) if is_empty => (StatusCode::OK, "{}".into()),
            ("pricing", _) => (StatusCode::OK, price_list(&serde_json::from_str(&body).unwrap()).to_string()),
            ("ssm", _) => (StatusCode::OK, self.parameters(&serde_json::from_str(&body).unwrap()).to_string()),
            ("ec2", _) if form.contains_key("DryRun") => self.ask_moto(&form).await,
            ("ec2", _) if action == "CreateFleet" => self.create_fleet(form).await,
            ("ec2", _) if action.starts_with("Describe") && !action.contains("LaunchTemplate") => {
                self.page(&action, form).await
            }
            _ => forward(&self.http, self.port, call).await,
        }
    }

    /// Only the middle one of three pages has anything on it, as EC2 allows.
    async fn page(&self, action: &str, mut form: Form) -> Answer {
        match form.remove("NextToken").as_deref() {
            None => return success(action, "<nextToken>middle</nextToken>"),
            Some("middle") => {}
            Some(_) => return success(action, "<nextToken/>"),
        }
        let (status, xml) = match action {
            "DescribeSpotPriceHistory" => success(action, &self.spot_prices()),
            "DescribeCapacityReservations" => success(
                action,
                &format!("<capacityReservationSet>{}</capacityReservationSet>", self.script().reservations),
            ),
            "DescribeInstanceTypes" | "DescribeInstanceTypeOfferings" => self.shapes(action, form).await,
            _ => self.ask_moto(&form).await,
        };
        let rewrite = self.script().rewrite.filter(|_| action == "DescribeInstances");
        let xml = rewrite.iter().fold(xml, |xml, (from, to)| xml.replace(from, to));
        (status, with_last(&xml.replace("<nextToken/>", ""), "<nextToken>last</nextToken>"))
    }

    async fn shapes(&self, action: &str, mut form: Form) -> Answer {
        let known = self.script().shapes.get(action).cloned();
        if let Some(xml) = known {
            return (StatusCode::OK, xml);
        }
        let is_of_types = action == "DescribeInstanceTypes";
        if !is_of_types {
            form.insert("Filter.1.Name".into(), "instance-type".into());
        }
        let list = if is_of_types { "InstanceType" } else { "Filter.1.Value" };
        form.extend(TYPES.iter().zip(1..).map(|((name, _), at)| (format!("{list}.{at}"), (*name).to_owned())));
        let (status, xml) = self.ask_moto(&form).await;
        self.script().shapes.insert(action.into(), xml.clone());
        (status, xml)
    }

    /// Each is followed by an older price, as the history has it.
    fn spot_prices(&self) -> String {
        let (surcharge, mut items) = (self.script().spot_surcharge, String::new());
        for (kind, price) in TYPES.into_iter().filter(|(_, price)| *price > 0.0) {
            for (zone, day, price) in [("a", 2, price / 2.0 + surcharge), ("a", 1, 9.0), ("b", 2, price / 2.0)] {
                items += &format!(
                    "<item><instanceType>{kind}</instanceType><availabilityZone>us-east-1{zone}</availabilityZone>\
                     <spotPrice>{price:.6}</spotPrice><timestamp>2026-01-0{day}T00:00:00.000Z</timestamp></item>"
                );
            }
        }
        format!("<spotPriceHistorySet>{items}</spotPriceHistorySet>")
    }

    fn parameters(&self, request: &Value) -> Value {
        let (names, release) = (request["Names"].as_array().unwrap(), self.script().release);
        assert!(names.len() <= 10);
        let is_published = |name: &&str| name.contains("1.34") && !name.contains("arm64/neuron");
        let (found, missing): (Vec<_>, Vec<_>) = names.iter().filter_map(Value::as_str).partition(is_published);
        let found: Value = found.iter().map(|name| json!({"Name": name, "Value": image(name, release)})).collect();
        json!({"Parameters": found, "InvalidParameters": missing})
    }

    async fn create_fleet(&self, form: Form) -> Answer {
        let token = form["ClientToken"].clone();
        assert!(token.len() <= 64);
        let earlier = self.script().tokens.get(&token).cloned();
        match earlier {
            Some((request, xml)) if request == form => return (StatusCode::OK, xml),
            Some(_) => return failure("IdempotentParameterMismatch", false),
            None => {}
        }
        let (granted, errors) = self.grant(&form);
        let (status, xml) = match granted {
            Some(granted) => self.ask_moto(&granted).await,
            None => success("CreateFleet", "<fleetId>fleet-0</fleetId><fleetInstanceSet/>"),
        };
        let xml = with_last(&xml.replace("<errorSet/>", ""), &format!("<errorSet>{errors}</errorSet>"));
        if status.is_success() {
            self.script().tokens.insert(token, (form, xml.clone()));
        }
        (status, xml)
    }

    /// The request for what is in stock, which is of the first type that is not sold out, and the errors for the rest.
    fn grant(&self, form: &Form) -> (Option<Form>, String) {
        let error = |kind: &str, code: &str| {
            format!(
                "<item><launchTemplateAndOverrides><overrides><instanceType>{kind}</instanceType></overrides>\
                 </launchTemplateAndOverrides><errorCode>{code}</errorCode><errorMessage>no {kind}</errorMessage></item>"
            )
        };
        let (mut script, mut errors) = (self.script(), String::new());
        let group_key = form.iter().find(|(_, value)| *value == "ebbtide.dev/group").unwrap().0;
        let (group, wanted) = (&form[&group_key.replace(".Key", ".Value")], form[COUNT].parse::<usize>().unwrap());
        for at in 1.. {
            let Some(kind) = form.get(&format!("{OVERRIDES}{at}.InstanceType")) else { break };
            if let Some(code) = script.sold_out.get(kind.as_str()) {
                errors += &error(kind, code);
                continue;
            }
            let count = script.stock.get(group).map_or(wanted, |left| wanted.min(*left));
            script.stock.entry(group.clone()).and_modify(|left| *left -= count);
            if count < wanted {
                errors += &error(kind, "InsufficientInstanceCapacity");
            }
            let chosen = format!("{OVERRIDES}{at}.");
            let kept = form.iter().filter(|(key, _)| !key.starts_with(OVERRIDES) || key.starts_with(&chosen));
            let mut granted: Form =
                kept.map(|(key, value)| (key.replace(&chosen, &format!("{OVERRIDES}1.")), value.clone())).collect();
            granted.insert(COUNT.into(), count.to_string());
            return ((count > 0).then_some(granted), errors);
        }
        (None, errors)
    }
}

/// Four products to a page.
fn price_list(request: &Value) -> Value {
    let wants_metal = request["Filters"].as_array().unwrap().iter().any(|filter| filter["Value"] == "Dedicated");
    let products = TYPES.iter().filter(|(kind, _)| kind.ends_with("metal") == wants_metal).map(|(kind, price)| {
        let dimensions = json!({"SKU.TERM.RATE": {"unit": "Hrs", "pricePerUnit": {"USD": format!("{price:.10}")}}});
        let terms = json!({"OnDemand": {"SKU.TERM": {"priceDimensions": dimensions}}});
        json!({"product": {"attributes": {"instanceType": kind}}, "terms": terms}).to_string()
    });
    let start = request["NextToken"].as_str().map_or(0, |token| token.parse().unwrap());
    let page: Vec<String> = products.skip(start).take(4).collect();
    json!({"NextToken": (page.len() == 4).then(|| (start + 4).to_string()), "PriceList": page})
}
