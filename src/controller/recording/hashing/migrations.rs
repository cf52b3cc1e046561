//! Hashes migrations, and the versions that they compare.

use ebbtide_model::{Attempt, Condition, Goal, Migration, MigrationRecord, Name, PRE_RELEASE, Progress, Trait};
use ebbtide_planner::Replacement;

use super::Hasher;

impl Hasher {
    pub(super) fn migration(&self, migration: Migration) -> Migration {
        let Migration { name, revision, created, cluster, pool, goal, record } = migration;
        let MigrationRecord { status, attempts, progress } = record;
        let Progress { started, done, left, attempt, counted, note: _ } = progress;
        let counted = counted.iter().map(|(node, until)| (self.name(node), *until)).collect();
        let attempt = Attempt { limit: attempt.limit.map(|_| String::new()), ..attempt };
        let progress = Progress { started, done, left, attempt, counted, note: String::new() };
        let goal = goal.map_err(|_| String::new()).map(|Goal { selector, condition }| Goal {
            selector: self.selector(&selector),
            condition: self.condition(condition),
        });
        let (name, cluster, pool) = (self.name(&name), self.name(&cluster), self.name(&pool));
        Migration {
            name,
            revision,
            created,
            cluster,
            pool,
            goal,
            record: MigrationRecord { status, attempts, progress },
        }
    }

    fn condition(&self, Condition { subject, comparison, targets }: Condition) -> Condition {
        let target = |target: &Name| match &subject {
            Trait::Kernel | Trait::Lsbrelease => self.version(target),
            Trait::Label(key) => self.value(key, target),
            Trait::Kubelet | Trait::InstanceType | Trait::Uptime => target.clone(),
        };
        let targets = targets.iter().map(target).collect();
        let subject = if let Trait::Label(key) = &subject { Trait::Label(self.key(key)) } else { subject };
        Condition { subject, comparison, targets }
    }

    /// Its numbers stay, so that it still compares. Its words may say whose build it is, and become other words.
    pub(super) fn version(&self, text: &str) -> Name {
        let is_word = |c: &char| c.is_alphabetic();
        let characters: Vec<char> = text.chars().collect();
        let runs = characters.chunk_by(|a, b| is_word(a) == is_word(b)).map(|run| {
            let word = run.iter().collect::<String>().to_lowercase();
            if !run.iter().all(is_word) || word == "v" || PRE_RELEASE.contains(&word.as_str()) {
                return word;
            }
            let letter = |c: char| c.to_digit(10).and_then(|digit| char::from_digit(digit + 16, 36)).unwrap_or(c);
            self.hash(&word).chars().map(letter).collect()
        });
        runs.collect::<String>().into()
    }

    pub(super) fn replacement(&self, replacement: &Replacement) -> Replacement {
        let Replacement { node, reason, group, since, new_node } = replacement.clone();
        Replacement { node: self.optional(node), reason, group, since, new_node: self.optional(new_node) }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Salt;
    use super::*;
    use ebbtide_model::snapshot::Object;
    use ebbtide_model::{Node, SystemInfo, Time};

    #[test]
    fn a_hashed_migration_names_no_one_and_picks_the_same_nodes() {
        let hasher = Hasher::new(Salt([7; 32]), None);
        let info = SystemInfo {
            kernel_version: "5.15.0-9-acme".into(),
            os_image: "Acme OS (v2.4)".into(),
            ..SystemInfo::default()
        };
        let node = Node { info, labels: [("acme.com/image", "acme-1")].into_iter().collect(), ..Node::default() };
        let Object::Node(hashed) = hasher.object(Object::Node(node.into())) else { panic!() };
        for (condition, is_met) in [
            (["kernel", "eq", "5.15.0-9-acme"], true),
            (["kernel", "ge", "5.15.0-10-acme"], false),
            (["lsbrelease", "gt", "2.3"], true),
            (["label:acme.com/image", "in", "acme-1,acme-2"], true),
        ] {
            let goal = Goal::parse(condition, &["acme.com/image=acme-1".into()]).unwrap();
            let mut migration =
                Migration { cluster: "acme".into(), ..Migration::new("acme-1", "acme", goal, Time::default()) };
            migration.record.progress.note = "acme-7 failed".into();
            let migration = hasher.migration(migration);
            assert!(!format!("{migration:?}{hashed:?}").to_lowercase().contains("acme"), "{migration:?}{hashed:?}");
            let goal = migration.goal.unwrap();
            assert!(goal.selector.matches(&hashed.labels));
            assert_eq!(goal.condition.is_met_by(&hashed, None, Time::default()), Some(is_met), "{condition:?}");
        }
    }
}
