//! What the cluster could cost: the planner's answer, at the best prices that are known.

mod catalogues;
mod kinds;
mod pricing;

use ebbtide_formats::price_list::PriceList;
use ebbtide_model::Name;
use ebbtide_planner::savings::{self, Question, Savings};
use serde::Serialize;

use super::{Progress, Situation, VERSION};
pub use pricing::Basis;

#[derive(Default)]
pub struct Request {
    pub prices: Option<PriceList>,
    /// Spending is told by this label, or else by namespace.
    pub label: Option<Name>,
}

#[derive(Serialize)]
pub struct Report {
    version: u32,
    pub prices: Basis,
    #[serde(flatten)]
    pub savings: Savings,
}

pub fn report(mut situation: Situation, request: Request, progress: Progress<'_>) -> anyhow::Result<Report> {
    let list = request.prices.as_ref();
    let (prices, other_prices) = pricing::apply(&mut situation, list)?;
    let cluster = &situation.snapshot.cluster;
    let catalogue = list.map(|list| catalogues::of_list(list, cluster));
    let question = Question {
        input: situation.input(),
        other_prices,
        wider_catalogue: catalogue
            .clone()
            .or_else(|| prices.is_all_assumed().then(|| catalogues::of_common_shapes(cluster))),
        catalogue,
        label: request.label,
        threads: std::thread::available_parallelism().map_or(1, usize::from),
    };
    Ok(Report { version: VERSION, prices, savings: savings::savings(&question, progress) })
}
