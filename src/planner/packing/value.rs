//! What each resource is worth, given what is wanted and what is on offer.

use super::{DIMENSIONS, Kind, Size};

type Rates = [f64; DIMENSIONS];

const EPSILON: f64 = 1e-9;

pub struct Values {
    /// Shadow prices: at these rates no machine is worth more than its price, and the demand is worth the most.
    shadow: Rates,
    /// Rates that give every resource weight by how scarce it is, since a shadow price is often zero.
    even: Rates,
}

impl Values {
    pub fn new(demand: &Rates, offers: &[Kind]) -> Self {
        let best_buy = |part: usize| offers.iter().map(|it| it.room[part] as f64 / it.price).fold(0.0, f64::max);
        // What the demand for each resource would cost if no other counted.
        let alone: Rates =
            std::array::from_fn(|part| if best_buy(part) > 0.0 { demand[part] / best_buy(part) } else { 0.0 });
        let per_unit = |part: usize| if alone[part] > 0.0 { alone[part] / demand[part] } else { 0.0 };
        let rows = offers.iter().map(|it| std::array::from_fn(|part| it.room[part] as f64 * per_unit(part) / it.price));
        let dearest = alone.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        let shares = maximise(alone.map(|cost| cost / dearest), rows.collect());
        let bound: f64 = shares.iter().zip(&alone).map(|(share, cost)| share * cost).sum();
        let squares = alone.iter().map(|cost| (cost / dearest).powi(2)).sum::<f64>().max(EPSILON);
        Self {
            shadow: std::array::from_fn(|part| shares[part] * per_unit(part)),
            even: std::array::from_fn(|part| per_unit(part) * (alone[part] / dearest) * (bound / dearest) / squares),
        }
    }

    /// A lower bound on the cost of holding an item. The sum over all items is the price of the cheapest mix of
    /// fractional machines.
    pub fn bound(&self, size: &Size) -> f64 {
        size.iter().zip(&self.shadow).map(|(amount, rate)| *amount as f64 * rate).sum()
    }

    /// Shadow prices with this share of even ones mixed in.
    pub(super) fn blend(&self, even: f64) -> Rates {
        std::array::from_fn(|part| self.shadow[part] * (1.0 - even) + self.even[part] * even)
    }
}

/// The simplex method: the `x ≥ 0` with the highest `gain · x` such that `row · x ≤ 1` for every row.
fn maximise(mut gain: Rates, mut rows: Vec<Rates>) -> Rates {
    let mut limits = vec![1.0; rows.len()];
    // Variables below `DIMENSIONS` are the real ones, and the rest are the rows' slacks.
    let mut column_variables: [usize; DIMENSIONS] = std::array::from_fn(|part| part);
    let mut row_variables: Vec<usize> = (DIMENSIONS..DIMENSIONS + rows.len()).collect();
    for _ in 0..100 {
        let rising = (0..DIMENSIONS).filter(|column| gain[*column] > EPSILON);
        let Some(column) = rising.min_by_key(|column| column_variables[*column]) else { break };
        let binding = (0..rows.len()).filter(|row| rows[*row][column] > EPSILON);
        let ratio = |row: &usize| limits[*row] / rows[*row][column];
        let Some(row) = binding.min_by(|a, b| ratio(a).total_cmp(&ratio(b))) else { break };

        let divisor = std::mem::replace(&mut rows[row][column], 1.0);
        let (pivot, limit) = (rows[row].map(|entry| entry / divisor), limits[row] / divisor);
        let eliminate = |other: &mut Rates| {
            let factor = std::mem::take(&mut other[column]);
            other.iter_mut().zip(pivot).for_each(|(entry, pivot)| *entry -= factor * pivot);
            factor
        };
        eliminate(&mut gain);
        rows.iter_mut().zip(&mut limits).for_each(|(other, other_limit)| *other_limit -= eliminate(other) * limit);
        (rows[row], limits[row]) = (pivot, limit);
        std::mem::swap(&mut column_variables[column], &mut row_variables[row]);
    }
    std::array::from_fn(|part| row_variables.iter().position(|it| *it == part).map_or(0.0, |row| limits[row].max(0.0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_is_the_price_of_the_best_fractional_mix() {
        let kind = |cpu, memory, price| Kind { room: [cpu, memory, 0, 0, 0, 0], price };
        let offers = [kind(4, 8, 1.0), kind(4, 32, 1.6), kind(2, 4, 0.9)];
        // One of each of the first two holds exactly this.
        let values = Values::new(&[8.0, 40.0, 0.0, 0.0, 0.0, 0.0], &offers);
        assert!((values.bound(&[8, 40, 0, 0, 0, 0]) - 2.6).abs() < 1e-9);
    }
}
