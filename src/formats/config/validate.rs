//! What can be wrong with a config that is well formed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ebbtide_model::config::{Config, Group, Pool, Window};
use ebbtide_model::{CPU, DevicePool, EPHEMERAL_STORAGE, Labels, MEMORY, Name, PODS, Resources, Selector, keys};

use super::yaml::{KeyPath, Problem, nearest};

pub(super) fn problems(config: &Config) -> Vec<Problem> {
    let mut check = Check { config, problems: Vec::new(), provider_ids: BTreeMap::new() };
    check.top_level();
    check.commitments();
    let mut selectors = BTreeMap::new();
    let mut names = BTreeSet::new();
    for (index, pool) in config.pools.iter().enumerate() {
        let at = KeyPath::default().key("pools").index(index);
        if !names.insert(&pool.name) {
            check.refuse(at.key("name"), format!("two pools are named {}; rename one", pool.name));
        } else if let Some(first) =
            selectors.get(&Selector::default()).copied().or_else(|| selectors.insert(pool.selector(), &pool.name))
        {
            check.refuse(
                at.key("selector"),
                format!("pool {first} takes all of these nodes; use another selector or order"),
            );
        }
        check.pool(&at, pool);
        check.groups(&at, pool);
        check.migration(&at, pool);
        check.repair(&at, pool);
    }
    check.problems
}

struct Check<'a> {
    config: &'a Config,
    problems: Vec<Problem>,
    /// The group that has each id at each provider.
    provider_ids: BTreeMap<(&'a Name, &'a Name), &'a Name>,
}

impl<'a> Check<'a> {
    fn refuse(&mut self, path: KeyPath, message: impl Into<String>) {
        self.problems.push(Problem { path, message: message.into() });
    }

    fn require(&mut self, holds: bool, path: KeyPath, message: impl Into<String>) {
        if !holds {
            self.refuse(path, message);
        }
    }

    fn top_level(&mut self) {
        let Config { state_namespace, interval, drain_taint, providers, pods, prices, limits, .. } = self.config;
        let top = KeyPath::default();
        self.namespace(top.key("state_namespace"), state_namespace);
        self.not_zero(top.key("interval"), *interval);
        self.label_key(top.key("drain_taint"), drain_taint);
        let is_free =
            !keys::STEERING_TAINTS.contains(&drain_taint.as_str()) && !drain_taint.starts_with("node.kubernetes.io/");
        self.require(is_free, top.key("drain_taint"), "this taint already means something else; choose another key");
        for (name, provider) in providers {
            if let Err(invalid) = provider.validate() {
                self.refuse(top.key("providers").key(name).dotted(invalid.key), invalid.message);
            }
        }
        for (index, key) in pods.safe_to_evict_keys.iter().enumerate() {
            self.label_key(top.dotted("pods.safe_to_evict_keys").index(index), key);
        }
        self.resources(&top.dotted("pods.default_request"), &pods.default_request);
        for name in limits.max_resources.keys() {
            self.resource_name(&top.dotted("limits.max_resources"), name);
        }
        self.price(top.dotted("prices.per_core"), prices.per_core);
        self.price(top.dotted("prices.per_gib"), prices.per_gib);
        self.price(top.dotted("prices.per_gpu"), prices.per_gpu);
        self.price(top.dotted("limits.max_price"), limits.max_price);
        let is_ordered = self.config.provision.min_ttl <= self.config.provision.max_ttl;
        self.require(
            is_ordered,
            top.dotted("provision.max_ttl"),
            "it is below provision.min_ttl; raise it, or lower that",
        );
    }

    fn commitments(&mut self) {
        let mut names = BTreeSet::new();
        for (index, commitment) in self.config.commitments.iter().enumerate() {
            let at = KeyPath::default().key("commitments").index(index);
            self.name(at.key("name"), &commitment.name);
            self.require(names.insert(&commitment.name), at.key("name"), "two commitments have this name; rename one");
            self.price(at.key("list_price"), commitment.list_price);
            self.share(at.key("marginal_share"), commitment.marginal_share);
            let has_one_size = commitment.count.is_some() != commitment.list_price.is_some();
            self.require(has_one_size, at.key("count"), "write either `count` or `list_price`");
            // Otherwise a reservation for small machines would make the largest ones look free.
            let is_narrow = commitment.count.is_none() || commitment.covers.as_ref().is_some_and(|it| !it.is_empty());
            self.require(is_narrow, at.key("covers"), "a `count` is of one instance type; write a selector for it");
        }
    }

    fn pool(&mut self, at: &KeyPath, pool: &Pool) {
        self.name(at.key("name"), &pool.name);
        self.minimum(at.key("min_nodes"), pool.min_nodes, pool);
        self.require(
            pool.max_nodes <= 1_000_000,
            at.key("max_nodes"),
            "no cluster holds so many; write at most 1000000",
        );
        if let Some(setpoint) = pool.setpoint {
            let message = format!("{setpoint} is out of range; write a share above 0 and at most 1, such as 0.7");
            self.require(setpoint > 0.0 && setpoint <= 1.0, at.key("setpoint"), message);
        }
        self.share(at.key("margin"), pool.margin);
        for name in pool.max_resources.keys() {
            self.resource_name(&at.key("max_resources"), name);
        }
        for (index, budget) in pool.disruption_budgets.iter().enumerate() {
            let at = at.key("disruption_budgets").index(index).key("window");
            budget.window.iter().for_each(|window| self.window(&at, window));
        }
        for name in &pool.usage.excluded_resources {
            self.resource_name(&at.dotted("usage.excluded_resources"), name);
        }
        self.share(at.dotted("spot.max_share"), pool.spot.max_share);
        self.share(at.dotted("scale_down.min_saving"), pool.scale_down.min_saving);
        self.share(at.dotted("scale_down.usage_threshold"), pool.scale_down.usage_threshold.unwrap_or(0.0));
        self.not_zero(at.key("startup_timeout"), pool.startup_timeout);
        self.not_zero(at.dotted("scale_down.dead_after"), pool.scale_down.dead_after);
        if let Some(period) = pool.scale_down.billing_period {
            self.not_zero(at.dotted("scale_down.billing_period"), period);
        }
        for (index, namespace) in pool.pods.namespaces.iter().enumerate() {
            self.namespace(at.dotted("pods.namespaces").index(index), namespace);
        }
        for (index, headroom) in pool.headroom.iter().enumerate() {
            let at = at.key("headroom").index(index);
            self.resources(&at.key("requests"), &headroom.requests);
            self.labels(&at.key("node_selector"), &headroom.node_selector);
        }
        for (index, entry) in pool.timetable.iter().enumerate() {
            let at = at.key("timetable").index(index);
            self.minimum(at.key("min_nodes"), entry.min_nodes, pool);
            self.window(&at.key("window"), &entry.window);
        }
        for (index, window) in pool.scale_down.windows.iter().enumerate() {
            self.window(&at.dotted("scale_down.windows").index(index), window);
        }
    }

    fn repair(&mut self, at: &KeyPath, pool: &Pool) {
        for (index, condition) in pool.repair.conditions.iter().enumerate() {
            let message = "an unready node goes after `scale_down.dead_after`; set that, and remove this rule";
            self.require(condition.kind != "Ready", at.dotted("repair.conditions").index(index).key("type"), message);
        }
    }

    fn migration(&mut self, at: &KeyPath, pool: &Pool) {
        let migration = &pool.migration;
        self.require(
            migration.rate.of(100) > 0,
            at.dotted("migration.rate"),
            "no node would be replaced; write 1 or more",
        );
        self.require(migration.max_attempts > 0, at.dotted("migration.max_attempts"), "write 1 or more");
        self.not_zero(at.dotted("migration.expected_duration"), migration.expected_duration);
        if let Some(timeout) = migration.boot_timeout {
            self.not_zero(at.dotted("migration.boot_timeout"), timeout);
        }
        self.require(
            pool.max_uptime.is_none_or(|most| most > pool.startup_timeout),
            at.key("max_uptime"),
            "a node could be too old before it is usable; write more than startup_timeout",
        );
    }

    fn groups(&mut self, at: &KeyPath, pool: &'a Pool) {
        let is_priced = |group: &Group| group.price.is_some() || group.requirements.is_some();
        let priced = pool.groups.iter().find(|group| is_priced(group));
        let mut names = BTreeSet::new();
        for (index, group) in pool.groups.iter().enumerate() {
            let at = at.key("groups").index(index);
            let name = &group.name;
            self.name(at.key("name"), name);
            if names.insert(name) {
                self.provider_of(&at, group);
            } else {
                self.refuse(at.key("name"), format!("two groups of this pool are named {name}; rename one"));
            }
            if let Some(tags) = &group.discover {
                self.require(group.id.is_none(), at.key("id"), "`discover` finds the ids; remove one of the two keys");
                self.require(tags.is_narrow(), at.key("discover"), "an empty map would match too much; fill it in");
            }
            self.require(group.weight != Some(0), at.key("weight"), "a machine weighs at least 1; write that or more");
            self.price(at.key("price"), group.price);
            if let Some(priced) = priced.filter(|_| !is_priced(group) && !self.config.prices.has_rates()) {
                let cause = format!("group {name} has no price, but {} has, so they cannot be compared", priced.name);
                self.refuse(at.key("price"), format!("{cause}; price every group of the pool, or none"));
            }
            if let Some(ttl) = group.ttl {
                self.not_zero(at.key("ttl"), ttl);
            }
            if let Some(period) = group.billing_period {
                self.not_zero(at.key("billing_period"), period);
            }
            let of_one_kind = [
                ("price", group.price.is_some()),
                ("spot", group.spot),
                ("size", group.size.is_some()),
                ("instance_type", group.instance_type.is_some()),
                ("discover", group.discover.is_some()),
                ("node.allocatable.cpu", group.node.allocatable.cpu() > 0),
                ("node.allocatable.memory", group.node.allocatable.memory() > 0),
            ];
            for (key, _) in of_one_kind.into_iter().filter(|(_, is_set)| *is_set && group.requirements.is_some()) {
                self.refuse(at.dotted(key), "with `requirements`, the catalogue says this; remove one of the two keys");
            }
            self.new_node(&at, pool, group);
        }
    }

    fn provider_of(&mut self, at: &KeyPath, group: &'a Group) {
        let Some(name) = &group.provider else { return };
        let Some(provider) = self.config.providers.get(name) else {
            let known: Vec<_> = self.config.providers.keys().map(Name::as_str).collect();
            let fix = nearest(name, &known)
                .map_or("add it under `providers`".into(), |near| format!("did you mean `{near}`?"));
            return self.refuse(at.key("provider"), format!("there is no provider named {name}; {fix}"));
        };
        if let Err(invalid) = provider.validate_group(group) {
            self.refuse(at.dotted(invalid.key), invalid.message);
        }
        if group.discover.is_none()
            && let Some(first) = self.provider_ids.insert((name, group.id()), &group.name)
        {
            let cause = format!("group {first} is already {} at provider {name}, and the two would fight", group.id());
            self.refuse(at.key("id"), format!("{cause}; give each its own `id`"));
        }
    }

    fn new_node(&mut self, group_at: &KeyPath, pool: &Pool, group: &Group) {
        let at = group_at.key("node");
        self.resources(&at.key("allocatable"), &group.node.allocatable);
        self.labels(&at.key("labels"), &group.node.labels);
        let of_pool = pool.selector();
        let of_group = group.selector();
        let sources = [(at.key("labels"), &group.node.labels), (group_at.key("selector"), &of_group.equalities())];
        for (path, labels) in sources {
            for rule in of_pool.requirements.iter().chain(&of_group.requirements) {
                if let Some(value) = labels.get(&rule.key).filter(|value| !rule.accepts(Some(value))) {
                    let cause = format!("a node with {}={value} would not match `{rule}`", rule.key);
                    self.refuse(
                        path.key(&rule.key),
                        format!("{cause}, which selects its pool or group; make them agree"),
                    );
                }
            }
        }
        for (index, devices) in group.node.devices.iter().enumerate() {
            let (at, most) = (at.key("devices").index(index), DevicePool::MOST_EQUAL);
            let fix = "write it as in the driver's ResourceSlices, such as gpu.nvidia.com";
            let message = format!("{:?} is not the name of a driver; {fix}", devices.driver);
            self.require(keys::is_dns_subdomain(&devices.driver.to_lowercase()), at.key("driver"), message);
            self.require(
                (1..=most).contains(&devices.count),
                at.key("count"),
                format!("write a number from 1 to {most}"),
            );
        }
        for (index, taint) in group.node.taints.iter().flatten().enumerate() {
            let at = at.key("taints").index(index);
            self.label_key(at.key("key"), &taint.key);
            self.label_value(at.key("value"), &taint.value);
        }
    }

    /// Names become label values, and parts of the names of objects.
    fn name(&mut self, at: KeyPath, name: &str) {
        let fix = "use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";
        self.require(!name.is_empty() && keys::is_label_value(name), at, format!("{name:?} is not a name; {fix}"));
    }

    fn namespace(&mut self, at: KeyPath, name: &str) {
        let is_valid = name.len() <= 63 && !name.contains('.') && keys::is_dns_subdomain(name);
        self.require(is_valid, at, format!("{name:?} is not a namespace; use lower-case letters, digits and `-`"));
    }

    fn labels(&mut self, at: &KeyPath, labels: &Labels) {
        for (key, value) in labels.iter() {
            self.label_key(at.key(key), key);
            self.label_value(at.key(key), value);
        }
    }

    fn label_key(&mut self, at: KeyPath, key: &str) {
        let message = format!("Kubernetes refuses the key {key:?}; write one such as example.com/name");
        self.require(keys::is_label_key(key), at, message);
    }

    fn label_value(&mut self, at: KeyPath, value: &str) {
        let message = format!("Kubernetes refuses the value {value:?}; use up to 63 letters, digits, `-`, `_` and `.`");
        self.require(keys::is_label_value(value), at, message);
    }

    fn resources(&mut self, at: &KeyPath, resources: &Resources) {
        for (name, _) in resources.iter() {
            self.resource_name(at, name);
        }
        let memory = resources.memory();
        let message = format!("this is only {memory} bytes; write a unit, such as 512Mi or 16Gi (m is a thousandth)");
        self.require(memory == 0 || memory >= 100_000, at.key(MEMORY), message);
    }

    fn resource_name(&mut self, at: &KeyPath, name: &str) {
        let standard = [CPU, MEMORY, PODS, EPHEMERAL_STORAGE];
        let is_valid = standard.contains(&name)
            || name.starts_with("hugepages-")
            || name.starts_with("attachable-volumes-")
            || name.contains('/') && keys::is_label_key(name);
        let fix = match nearest(name, &standard) {
            Some(near) => format!("did you mean `{near}`?"),
            None => "write cpu, memory, pods, or a name with a domain, such as nvidia.com/gpu".into(),
        };
        self.require(is_valid, at.key(name), format!("no node has such a resource; {fix}"));
    }

    fn minimum(&mut self, at: KeyPath, min_nodes: u32, pool: &Pool) {
        let message =
            format!("{min_nodes} is above the pool's max_nodes of {}; lower it, or raise that", pool.max_nodes);
        self.require(min_nodes <= pool.max_nodes, at, message);
    }

    fn window(&mut self, at: &KeyPath, window: &Window) {
        self.not_zero(at.key("duration"), window.duration);
    }

    fn share(&mut self, at: KeyPath, share: f64) {
        let message = format!("{share} is out of range; write a share from 0 to 1, such as 0.1 for 10%");
        self.require((0.0..=1.0).contains(&share), at, message);
    }

    fn price(&mut self, at: KeyPath, price: Option<f64>) {
        let price = price.unwrap_or(0.0);
        self.require(
            (0.0..1e12).contains(&price),
            at,
            format!("{price} is not a price; write zero or more, for an hour"),
        );
    }

    fn not_zero(&mut self, at: KeyPath, duration: Duration) {
        self.require(!duration.is_zero(), at, "it cannot be zero; write a longer time");
    }
}
