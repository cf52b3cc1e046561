//! Finds the image that a new server of each architecture gets.

use std::collections::BTreeMap;

use ebbtide_model::provider::ProviderError;

use super::client::Client;
use super::wire::Image;

/// Keyed by Hetzner's word for the architecture. It is never empty.
pub type Images = BTreeMap<String, Image>;

/// `setting` is an ID, a label selector or a name.
pub async fn find(client: &Client, setting: &str) -> Result<Images, ProviderError> {
    let mut found: Vec<Image> = if let Ok(id) = setting.parse::<u64>() {
        match client.get(&format!("images/{id}"), "image").await {
            Ok(image) => vec![image],
            Err(failure) if failure.code == "not_found" => Vec::new(),
            Err(failure) => return Err(failure.error),
        }
    } else if setting.contains('=') {
        client.list("images", &[("type", "snapshot"), ("label_selector", setting)]).await?
    } else {
        client.list("images", &[("name", setting), ("include_deprecated", "true")]).await?
    };
    // A snapshot is listed from the moment that it is begun.
    found.retain(|image| image.status == "available");
    found.sort_by_key(|image| (image.created, image.id));
    let mut newest = Images::new();
    for image in found {
        newest.insert(image.architecture.clone(), image);
    }
    if newest.is_empty() {
        let problem = format!("the Hetzner project has no finished image that matches {setting:?}; correct `image`");
        return Err(ProviderError::Refused(problem));
    }
    Ok(newest)
}
