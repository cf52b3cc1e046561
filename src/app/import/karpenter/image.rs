//! A class's `amiFamily` and `amiSelectorTerms`.

use ebbtide_model::UsageError;

use super::machine;
use crate::import::manifests::placeholders::FILL_IN;
use crate::import::manifests::{Field, values};
use crate::import::output::Keys;

const TERM: [(&str, &str); 4] = [("id", "id"), ("name", "name"), ("owner", "owner"), ("ssmParameter", "ssm_parameter")];

pub fn is_windows(spec: &Field<'_>) -> bool {
    let names = [&spec.value["amiFamily"], &spec.value["amiSelectorTerms"][0]["alias"]];
    names.iter().any(|name| name.as_str().is_some_and(|name| name.to_lowercase().starts_with("windows")))
}

pub fn carry(spec: &Field<'_>, keys: &mut Keys) -> Result<(), UsageError> {
    let (family_field, terms) = (spec.get("amiFamily"), spec.get("amiSelectorTerms"));
    let (mut alias, mut images) = (None, Vec::new());
    for term in terms.items()? {
        match term.get("alias").read(values::text)? {
            Some(text) => alias = Some(text),
            None => images.extend(machine::selector(&term, &TERM)?),
        }
    }
    let (aliased, version) = alias.as_deref().map(|it| it.split_once('@').unwrap_or((it, "latest"))).unzip();
    let named = family_field.read(values::text)?.or(aliased.map(str::to_owned)).unwrap_or_default().to_lowercase();
    let source = if family_field.is_set() { &family_field } else { &terms };
    let family = match named.as_str() {
        "al2023" | "bottlerocket" => {
            source.carried("image_family");
            named.as_str()
        }
        _ if named == "custom" || !images.is_empty() => {
            source.to_do(
                "image_family is custom, so a node gets only your user data; \
                 have it join with the group's labels and taints, which user_data_template is given",
            );
            "custom"
        }
        _ => {
            source.to_do("there is no such family, so image_family is al2023; see that the user data works there");
            "al2023"
        }
    };
    keys.set("image_family", family);
    if family == "custom" && images.is_empty() {
        terms.to_do(format!("a custom family takes no alias, so `images` has {FILL_IN}-image"));
        let mut image = Keys::default();
        image.set("id", format!("{FILL_IN}-image"));
        keys.set("images", vec![image]);
    } else if !images.is_empty() {
        terms.carried("images");
        keys.set("images", images);
    } else if aliased != Some(family) {
        terms.left_out(format!("nodes get the latest image of {family}"));
    } else if let Some(version) = version.filter(|version| *version != "latest") {
        terms.carried("image_version");
        keys.set("image_version", values::label_value(version).map_err(|problem| terms.refuse(problem))?);
    } else {
        terms.carried("the family's latest image");
    }
    Ok(())
}
