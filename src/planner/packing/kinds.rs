//! Narrows the kinds of machine down to those that are worth trying.

use super::{Problem, Size, fits};

/// How many sizes of machine are each tried alone.
const TRIED_ALONE: usize = 4;

fn counts(problem: &Problem) -> Vec<usize> {
    let mut counts = vec![0; problem.classes.len()];
    problem.items.iter().for_each(|item| counts[item.class] += 1);
    counts
}

/// The kinds to try, cheapest first. A kind is dropped if one that costs no more can hold every set of items that it
/// could.
pub fn worth_trying(problem: &Problem) -> Vec<usize> {
    let (kinds, classes, counts) = (&problem.kinds, &problem.classes, counts(problem));
    let is_allowed = |class: usize, kind: usize| classes[class].allowed[problem.bins.len() + kind];
    let mut by_price: Vec<usize> = (0..kinds.len()).collect();
    by_price.sort_by(|a, b| kinds[*a].price.total_cmp(&kinds[*b].price));
    let (mut suited, mut kept) = (Vec::new(), Vec::new());
    for at in by_price {
        let mut usable = Size::default();
        suited.clear();
        for class in (0..classes.len()).filter(|it| is_allowed(*it, at) && fits(&classes[*it].size, &kinds[at].room)) {
            let most = counts[class].min(classes[class].most) as i64;
            let parts = usable.iter_mut().zip(&classes[class].size).zip(&kinds[at].room);
            parts.for_each(|((sum, size), room)| *sum = sum.saturating_add(size.saturating_mul(most)).min(*room));
            suited.push(class);
        }
        let holds_all =
            |other: &usize| fits(&usable, &kinds[*other].room) && suited.iter().all(|class| is_allowed(*class, *other));
        if !suited.is_empty() && !kept.iter().any(holds_all) {
            kept.push(at);
        }
    }
    kept
}

/// The sizes of machine that might hold all the items for less than `price`, the most promising first. Each comes with
/// the `kinds` of that size, which may be one for each zone.
pub fn worth_trying_alone(problem: &Problem, kinds: &[usize], price: f64) -> Vec<Vec<usize>> {
    let (mut demand, mut fewest) = (Size::default().map(|_| 0.0), 0.0_f64);
    let mut largest = Size::default();
    for (class, count) in problem.classes.iter().zip(counts(problem)).filter(|(_, count)| *count > 0) {
        demand.iter_mut().zip(class.size).for_each(|(sum, size)| *sum += size as f64 * count as f64);
        largest.iter_mut().zip(class.size).for_each(|(most, size)| *most = size.max(*most));
        fewest = fewest.max(count.div_ceil(class.most) as f64);
    }
    let mut least_prices = Vec::new();
    for kind in kinds.iter().map(|kind| &problem.kinds[*kind]).filter(|kind| fits(&largest, &kind.room)) {
        let by_room = demand.iter().zip(kind.room).map(|(sum, room)| (sum / room.max(1) as f64).ceil());
        let least_price = by_room.fold(fewest, f64::max) * kind.price;
        if least_price < price && least_prices.iter().all(|(_, room)| *room != kind.room) {
            least_prices.push((least_price, kind.room));
        }
    }
    least_prices.sort_by(|a, b| a.0.total_cmp(&b.0));
    let of_size = |room: Size| kinds.iter().copied().filter(|kind| problem.kinds[*kind].room == room).collect();
    let sizes = least_prices.into_iter().take(TRIED_ALONE).map(|(_, room)| of_size(room));
    sizes.filter(|alone: &Vec<usize>| alone.len() < kinds.len()).collect()
}

#[cfg(test)]
mod tests {
    use super::super::{Class, Item, Kind, Start};
    use super::*;

    #[test]
    fn a_dearer_kind_stays_only_for_room_or_pods_that_a_cheaper_one_lacks() {
        let kind = |cpu, price| Kind { room: [cpu, 0, 0, 0, 0, 0], price };
        let tried = |items: usize, allowed: [bool; 4]| {
            worth_trying(&Problem {
                classes: vec![Class {
                    size: [2, 0, 0, 0, 0, 0],
                    allowed: allowed.into(),
                    most: usize::MAX,
                    conflicts: vec![],
                }],
                items: (0..items).map(|_| Item { class: 0, start: Start::Unplaced }).collect(),
                kinds: vec![kind(1, 0.5), kind(4, 1.0), kind(4, 1.1), kind(8, 1.9)],
                ..Problem::default()
            })
        };
        assert_eq!(tried(2, [true; 4]), [1]);
        assert_eq!(tried(3, [true; 4]), [1, 3]);
        assert_eq!(tried(2, [true, false, true, true]), [2]);
    }
}
