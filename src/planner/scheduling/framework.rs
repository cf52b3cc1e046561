//! The contract that every filter follows. It mirrors the scheduling framework of kube-scheduler: `PreFilter` once for
//! a pod, `Filter` for each node, and `Reserve` and `Unreserve` when a pod is placed or taken away again.

use ebbtide_model::{Node, SharedSpec};

use super::{FitError, NodeId, NodeInfo, SchedulerState};

/// What a filter's answer depends on, beside the pod.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FilterScope {
    /// The node alone. The bin packer can ask such a filter once for each kind of pod and node.
    Node,
    /// The node's free resources, which the bin packer models itself.
    Resources,
    /// The node's free devices or disks, which the bin packer can only count roughly.
    Hardware,
    /// Where other pods are. `sharing.rs` tells the bin packer which pods such a filter keeps apart.
    OtherPods,
}

/// One pod and one node to check.
#[derive(Clone, Copy)]
pub struct FilterInput<'a> {
    pub pod: &'a SharedSpec,
    /// Whether the resources that filler pods hold are free to this pod.
    pub preempts_fillers: bool,
    pub scheduler: &'a SchedulerState,
    pub node_id: NodeId,
    pub node_info: &'a NodeInfo,
}

/// A value of the implementing type is what `pre_filter` found out about one pod spec.
pub trait Filter: Sized {
    const SCOPE: FilterScope;
    /// What has to be worked out again whenever a pod has been placed. Most filters need nothing, and say `()`.
    type CycleState: Default;

    /// Runs once for each pod spec. The result is cached, so it must not depend on where pods are.
    fn pre_filter(pod: &SharedSpec, scheduler: &mut SchedulerState) -> Self;

    /// Whether the filter passes this pod on every node, like the framework's `Skip` status.
    fn skips(&self) -> bool {
        false
    }

    /// Runs each time that a pod is about to be checked against nodes.
    fn begin_cycle(&self, _scheduler: &SchedulerState) -> Self::CycleState {
        Self::CycleState::default()
    }

    /// The part of the rule that needs only the Node object. It also tells which DaemonSets a new node will run.
    fn admits(_pod: &SharedSpec, _node: &Node) -> Result<(), FitError> {
        Ok(())
    }

    #[inline]
    fn filter(&self, _cycle: &Self::CycleState, input: FilterInput<'_>) -> Result<(), FitError> {
        Self::admits(input.pod, &input.node_info.node)
    }

    /// Records what the pod takes from the node.
    fn reserve(_pod: &SharedSpec, _node_id: NodeId, _scheduler: &mut SchedulerState) {}

    /// Undoes `reserve`.
    fn unreserve(_pod: &SharedSpec, _node_id: NodeId, _scheduler: &mut SchedulerState) {}
}

/// Defines `Filters`, which calls each listed filter in turn. The calls are static, since a pass makes millions.
macro_rules! filter_list {
    ($($name:ident::$filter:ident,)*) => {
        /// What every filter found out about one pod spec.
        pub struct Filters {
            $($name: $name::$filter,)*
        }

        pub struct CycleStates {
            $($name: <$name::$filter as Filter>::CycleState,)*
        }

        impl Filters {
            pub fn pre_filter(pod: &SharedSpec, scheduler: &mut SchedulerState) -> Self {
                Self { $($name: Filter::pre_filter(pod, scheduler),)* }
            }

            pub fn depend_on_other_pods(&self) -> bool {
                $((<$name::$filter>::SCOPE == FilterScope::OtherPods && !self.$name.skips()))||*
            }

            pub fn begin_cycle(&self, scheduler: &SchedulerState) -> CycleStates {
                CycleStates { $($name: self.$name.begin_cycle(scheduler),)* }
            }

            pub fn admit(pod: &SharedSpec, node: &Node) -> Result<(), FitError> {
                $(<$name::$filter>::admits(pod, node)?;)*
                Ok(())
            }

            /// Hands the result of each filter whose scope is wanted to `judge`, and stops when `judge` fails.
            #[inline]
            pub fn run<E>(
                &self,
                cycle: &CycleStates,
                input: FilterInput<'_>,
                is_wanted: impl Fn(FilterScope) -> bool,
                mut judge: impl FnMut(Result<(), FitError>) -> Result<(), E>,
            ) -> Result<(), E> {
                $(if is_wanted(<$name::$filter>::SCOPE) {
                    judge(self.$name.filter(&cycle.$name, input))?;
                })*
                Ok(())
            }

            #[inline]
            pub fn reserve(pod: &SharedSpec, node_id: NodeId, scheduler: &mut SchedulerState) {
                $(<$name::$filter>::reserve(pod, node_id, scheduler);)*
            }

            #[inline]
            pub fn unreserve(pod: &SharedSpec, node_id: NodeId, scheduler: &mut SchedulerState) {
                $(<$name::$filter>::unreserve(pod, node_id, scheduler);)*
            }
        }
    };
}
pub(super) use filter_list;
