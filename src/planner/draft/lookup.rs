//! Looks for room through the draft's indexes, and keeps them up.

use ebbtide_model::snapshot::MEASURES;
use ebbtide_model::{Pod, Resources};

use super::holes::{Hole, Holes};
use super::room::RoomIndex;
use super::{Draft, State};
use crate::fit::HostId;
use crate::survey::{Member, Standing};

impl<'a> Draft<'a> {
    /// The first open host that `accept`s, among those that may have the CPU and the memory.
    pub fn find(&self, requests: &Resources, accept: impl FnMut(HostId) -> bool) -> Option<HostId> {
        self.room().find(requests, accept)
    }

    /// A pod of the node for which, with those that are as large, the other Ready hosts are sure to lack room.
    pub fn surely_homeless(&mut self, host: HostId) -> Option<&'a Pod> {
        let (member, rules) = (self.member(host)?, &self.survey.input.config.pods);
        let residents =
            member.residents.filter(|_| member.totals.lowest_priority >= Some(rules.filler_priority_below))?;
        let mut holes = self.holes.take().unwrap_or_else(|| {
            Holes::new(self.board.ids().filter(|host| self.is_ready(*host)).map(|host| self.room().hole(host)))
        });
        let own = if self.is_ready(host) { self.room().hole(host) } else { Default::default() };
        let tier = holes.first_unmet(residents.tiers(), own);
        self.holes = Some(holes);
        member.pods.get(tier?.pod as usize)
    }

    pub(super) fn reindex(&mut self, host: HostId) {
        let (spare, is_ready) = (self.spare(host), self.is_ready(host));
        let Some(room) = self.room.get_mut() else { return };
        let before = room.hole(host);
        room.set(host, spare);
        if let Some(holes) = self.holes.as_mut().filter(|_| is_ready) {
            holes.replace(before, room.hole(host));
        }
    }

    /// `None` if the host offers no room.
    fn spare(&self, host: HostId) -> Option<Hole> {
        (self.site(host).state == State::Open).then(|| self.board[host].spare())
    }

    fn room(&self) -> &RoomIndex {
        self.room.get_or_init(|| {
            let members = &self.survey.members;
            let mut ranks: Vec<_> = self.board.ids().zip(members).map(|(host, member)| rank(host, member)).collect();
            ranks.sort_unstable();
            let order = ranks.into_iter().map(|rank| HostId::at(!(rank as u32) as usize));
            let order = order.chain(self.board.ids().skip(members.len())).collect();
            let sum = |amount_of: fn(&Resources) -> i64| {
                self.survey.pools.iter().map(|pool| amount_of(&pool.allocatable)).fold(0, i64::saturating_add)
            };
            RoomIndex::new(order, MEASURES.map(sum), |host| self.spare(host))
        })
    }
}

/// Pods go first to the nodes that are least likely to be removed, and last to those that are starting.
///
/// One number sorts faster than a tuple. Its lowest 32 bits are the host's, inverted.
fn rank(host: HostId, member: &Member<'_>) -> u128 {
    let may_go = member.is_burst && member.group.is_some();
    let class =
        u8::from(member.standing == Standing::Starting) << 2 | u8::from(may_go) << 1 | u8::from(member.is_empty());
    u128::from(class) << 96 | u128::from(!member.score_bits()) << 32 | u128::from(!(host.index() as u32))
}
