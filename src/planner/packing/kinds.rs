//! Prunes the kinds of machine that a cheaper kind makes redundant.

use super::{Problem, Size, fits, give_back};

/// The kinds to try, cheapest first. A kind is dropped if a cheaper kind can hold every set of items that it could.
pub fn worth_trying(problem: &Problem) -> Vec<usize> {
    let kinds = &problem.kinds;
    let is_allowed = |class: usize, kind: usize| problem.classes[class].allowed[problem.bins.len() + kind];
    let mut all_of_class = vec![Size::default(); problem.classes.len()];
    problem.items.iter().for_each(|item| give_back(&mut all_of_class[item.class], &problem.classes[item.class].size));
    let mut by_price: Vec<usize> = (0..kinds.len()).collect();
    by_price.sort_by(|a, b| kinds[*a].price.total_cmp(&kinds[*b].price));
    let mut suited = Vec::new();
    let is_worth_trying = |&at: &usize| {
        let suits = |class: &usize| is_allowed(*class, at) && fits(&problem.classes[*class].size, &kinds[at].room);
        suited.clear();
        suited.extend((0..problem.classes.len()).filter(suits));
        let most = |part: usize| suited.iter().map(|class| all_of_class[*class][part]).fold(0, i64::saturating_add);
        let usable: Size = std::array::from_fn(|part| most(part).min(kinds[at].room[part]));
        let holds_all =
            |other: &usize| fits(&usable, &kinds[*other].room) && suited.iter().all(|class| is_allowed(*class, *other));
        !suited.is_empty() && !by_price.iter().take_while(|other| kinds[**other].price < kinds[at].price).any(holds_all)
    };
    by_price.iter().copied().filter(is_worth_trying).collect()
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
                classes: vec![Class { size: [2, 0, 0, 0, 0, 0], allowed: allowed.into(), exclusive: false }],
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
