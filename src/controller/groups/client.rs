//! Starts calls to one group's provider.

use std::sync::Arc;

use ebbtide_model::Name;
use ebbtide_model::provider::{GroupSpec, Provider};

use crate::calls::{GroupReply, PoolReply};
use crate::context::Context;

#[derive(Clone)]
pub(crate) struct GroupClient {
    pub spec: Arc<GroupSpec>,
    pub provider: Arc<dyn Provider>,
}

impl GroupClient {
    pub fn name(&self) -> &Name {
        &self.spec.key.group
    }

    pub(super) fn call<F: Future<Output = GroupReply> + Send + 'static>(
        &self,
        cx: &mut Context,
        call: impl FnOnce(Self) -> F,
    ) {
        let (spec, reply) = (self.spec.clone(), call(self.clone()));
        cx.call(&self.spec.key.pool, async { PoolReply::Group(spec, reply.await) });
    }
}
