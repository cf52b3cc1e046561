use std::fmt::{Display, Write};

use ebbtide_planner::{
    AddReason, DestroyReason, IgnoreReason, KeepReason, ReclaimReason, RemoveReason, UnplacedReason,
};
use strum::{EnumMessage, VariantArray};

const MARK: &str = "<!-- generated -->\n";

fn table<R: VariantArray + EnumMessage + Display>(list: &str) -> String {
    let mut table = format!("\n| `{list}` | Meaning |\n|---|---|\n");
    for reason in R::VARIANTS {
        writeln!(table, "| `{reason}` | {} |", reason.get_documentation().unwrap().trim()).unwrap();
    }
    table
}

#[test]
fn the_docs_list_every_reason() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/planning.md");
    let page = std::fs::read_to_string(path).unwrap();
    let tables = [
        table::<AddReason>("add"),
        table::<ReclaimReason>("reclaim"),
        table::<RemoveReason>("remove"),
        table::<DestroyReason>("destroy"),
        table::<KeepReason>("keep"),
        table::<UnplacedReason>("unplaced"),
        table::<IgnoreReason>("ignored"),
    ];
    let wanted = format!("{}{MARK}{}", page.split_once(MARK).unwrap().0, tables.concat());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, wanted).unwrap();
    }
    assert!(page == wanted, "docs/planning.md is out of date; run the tests with UPDATE_DOCS=1");
}
