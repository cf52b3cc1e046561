//! An index that finds the first node with enough free capacity without visiting the full nodes.

use ebbtide_model::Resources;

use super::free_histogram::Hole;
use crate::scheduling::NodeId;

/// What a node has free: CPU and memory, and pod slots.
pub type Room = (Hole, i64);

/// Free CPU, memory and pod slots, and then the lesser of CPU and memory on each of [`SCALES`]. Without those, a subtree
/// with one node that has only CPU left and another that has only memory left would seem to have a node with both.
/// Rounding keeps the order of amounts, so no node with room is passed over.
type Key = [f32; 8];

/// Bytes for each millicore, as multiples of what the nodes have. A request is ruled out best by the scale nearest its own.
const SCALES: [f32; 5] = [0.25, 0.45, 0.75, 1.2, 2.5];
const CLOSED: Key = [-1.0; 8];

/// A segment tree over the nodes in their order of preference. Each entry is the most that any node below it has free.
pub struct RoomIndex {
    node_ids: Vec<NodeId>,
    /// For each node, its position in `node_ids` and its exact free capacity.
    places: Vec<(usize, Hole)>,
    /// The root is at 1, and the second half holds the leaves.
    tree: Vec<Key>,
    bytes_a_millicore: f32,
}

impl RoomIndex {
    /// `cpu` and `memory` are the pools' total allocatable, whose ratio puts the two resources on one scale.
    pub fn new(node_ids: Vec<NodeId>, [cpu, memory]: Hole, room: impl Fn(NodeId) -> Option<Room>) -> Self {
        let mut places = vec![(0, Hole::default()); node_ids.len()];
        node_ids.iter().enumerate().for_each(|(place, node_id)| places[node_id.index()].0 = place);
        let (mut leaves, bytes_a_millicore) = (vec![CLOSED; places.len()], (memory / cpu.max(1)).max(1) as f32);
        let mut index = Self { node_ids, places, tree: Vec::new(), bytes_a_millicore };
        // In the order of the nodes in memory, which is several times faster in a large cluster.
        for at in 0..leaves.len() {
            let (place, key) = index.note(NodeId::at(at), room(NodeId::at(at)));
            leaves[place] = key;
        }
        index.rebuild(&leaves);
        index
    }

    /// Records the node's hole, and returns its place and its key.
    fn note(&mut self, node_id: NodeId, room: Option<Room>) -> (usize, Key) {
        let key = room.map_or(CLOSED, |room| self.key(room));
        let (place, hole) = &mut self.places[node_id.index()];
        *hole = room.map_or_else(Hole::default, |(hole, _)| hole.map(|amount| amount.max(0)));
        (*place, key)
    }

    fn rebuild(&mut self, leaves: &[Key]) {
        let width = (self.node_ids.len() + 1).next_power_of_two();
        self.tree = vec![CLOSED; 2 * width];
        self.tree[width..width + leaves.len()].copy_from_slice(leaves);
        for at in (1..width).rev() {
            self.tree[at] = self.most_below(at);
        }
    }

    fn most_below(&self, at: usize) -> Key {
        let (left, right) = (&self.tree[2 * at], &self.tree[2 * at + 1]);
        std::array::from_fn(|part| if left[part] > right[part] { left[part] } else { right[part] })
    }

    fn width(&self) -> usize {
        self.tree.len() / 2
    }

    /// An overcommitted resource counts as zero, since a pod that does not request it still fits.
    fn key(&self, ([cpu, memory], slots): Room) -> Key {
        let [cpu, memory, slots] = [cpu, memory, slots].map(|amount| amount.max(0) as f32);
        let [a, b, c, d, e] = SCALES.map(|scale| (cpu * scale * self.bytes_a_millicore).min(memory));
        [cpu, memory, slots, a, b, c, d, e]
    }

    /// The node's free capacity, which is zero if the node is closed.
    pub fn hole(&self, node_id: NodeId) -> Hole {
        self.places[node_id.index()].1
    }

    /// Appends the node that was last added to the scheduler state. The node starts closed.
    pub fn push(&mut self, node_id: NodeId) {
        self.places.push((self.node_ids.len(), Hole::default()));
        self.node_ids.push(node_id);
        if self.node_ids.len() > self.width() {
            let leaves = self.tree.split_off(self.width());
            self.rebuild(&leaves);
        }
    }

    /// `None` closes the node.
    pub fn set(&mut self, node_id: NodeId, room: Option<Room>) {
        let (place, mut key) = self.note(node_id, room);
        let mut at = self.width() + place;
        while std::mem::replace(&mut self.tree[at], key) != key && at > 1 {
            at /= 2;
            key = self.most_below(at);
        }
    }

    pub fn find(&self, requests: &Resources, mut accept: impl FnMut(NodeId) -> bool) -> Option<NodeId> {
        let (needed, width) = (self.key(([requests.cpu(), requests.memory()], requests.pods())), self.width());
        let mut at = 1;
        loop {
            if needed.iter().zip(&self.tree[at]).fold(true, |fits, (needed, free)| fits & (needed <= free)) {
                if at < width {
                    at *= 2;
                    continue;
                }
                if accept(self.node_ids[at - width]) {
                    return Some(self.node_ids[at - width]);
                }
            }
            // On to the next subtree to the right.
            at = (at + 1) >> (at + 1).trailing_zeros();
            if at == 1 {
                return None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_finds_what_a_plain_scan_finds() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let mut index = RoomIndex::new(Vec::new(), [1, 3], |_| None);
        let mut rooms: Vec<Option<Resources>> = Vec::new();
        for step in 0..3000 {
            if step % 40 == 0 {
                index.push(NodeId::at(rooms.len()));
                rooms.push(None);
            }
            let changed = rng.random_range(0..rooms.len());
            let room = Resources::new(rng.random_range(-2..12), rng.random_range(-2..36), rng.random_range(0..4));
            rooms[changed] = rng.random_bool(0.8).then_some(room);
            index.set(
                NodeId::at(changed),
                rooms[changed].as_ref().map(|room| ([room.cpu(), room.memory()], room.pods())),
            );

            let needed = Resources::new(rng.random_range(0..12), rng.random_range(0..36), 1);
            let plain =
                (0..rooms.len()).find(|at| at % 3 > 0 && rooms[*at].as_ref().is_some_and(|room| needed.fits_in(room)));
            assert_eq!(index.find(&needed, |node_id| node_id.index() % 3 > 0).map(NodeId::index), plain);
        }
    }
}
