//! The same, where `old` goes for a migration.

use std::time::Duration;

use super::*;

impl Scene {
    fn migrate(&mut self, status: MigrationStatus) {
        let goal = Goal::parse(["kernel", "ge", "6"], &[]).unwrap();
        let mut migration = Migration::new("roll", "p", goal, Time::from_seconds(NOW));
        migration.record.status = status;
        self.others.push(Object::Migration(Box::new(migration)));
        for (node, kernel) in self.nodes.iter_mut().zip(["6.1", "5.4", "5.4"]) {
            node.info.kernel_version = kernel.into();
        }
        self.pool().max_nodes = 10;
        self.planned().remove[0].reason = RemoveReason::Migration;
    }
}

#[test]
fn a_replacement_needs_a_cause_a_turn_and_a_successor() {
    assert_eq!(audit_after(|scene| scene.migrate(MigrationStatus::InProgress)), [""; 0]);
    assert_each_is_found(&[
        ("does not ask for it", |scene| scene.migrate(MigrationStatus::Stop)),
        ("does not ask for it", |scene| {
            scene.migrate(MigrationStatus::InProgress);
            scene.nodes[OLD].info.kernel_version = "".into();
        }),
        ("does not ask for it", |scene| {
            scene.pool().max_uptime = Some(Duration::from_secs(NOW as u64 + 1));
            scene.planned().remove[0].reason = RemoveReason::MaxUptime;
        }),
        ("no replacement is Ready", |scene| {
            scene.migrate(MigrationStatus::InProgress);
            scene.nodes[HOME].info.kernel_version = "5.4".into();
        }),
        ("migration.rate", |scene| {
            scene.migrate(MigrationStatus::InProgress);
            scene.remove_idle_too();
            scene.planned().remove[1].reason = RemoveReason::Migration;
        }),
        ("for migration, which is not set", |scene| scene.planned().add[0].reason = AddReason::Migration),
        ("for prescaling, and may buy 0", |scene| {
            scene.migrate(MigrationStatus::InProgress);
            scene.planned().add[0].reason = AddReason::Prescaling;
        }),
    ]);
}
