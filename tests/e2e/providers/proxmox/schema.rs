//! What the Proxmox API takes: its HTTP rules, and the parameters of the calls that the stand-in has.

use std::collections::BTreeMap;

use http::Method;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::providers::gate::Call;

pub type Params = BTreeMap<String, String>;
/// A status and a body.
pub type Refusal = (u16, Value);

pub fn fault(message: impl AsRef<str>) -> Refusal {
    (500, json!({"data": null, "message": format!("{}\n", message.as_ref())}))
}

pub fn bad(parameter: &str, why: &str) -> Refusal {
    (400, json!({"data": null, "message": "Parameter verification failed.\n", "errors": {parameter: why}}))
}

/// The parameters, and the file of an upload.
pub fn read(call: &Call) -> Result<(Params, Vec<u8>), Refusal> {
    let header = |name| call.headers().get(name).map(|value| value.to_str().unwrap());
    let takes_body = [Method::POST, Method::PUT].contains(call.method());
    if header("transfer-encoding").is_some() || takes_body != header("content-length").is_some() {
        return Err((501, json!({"message": "unexpected or chunked content"})));
    }
    if let Some((_, boundary)) = header("content-type").and_then(|kind| kind.split_once("boundary=")) {
        return multipart(call.body(), boundary).ok_or_else(|| fault("upload failed"));
    }
    let encoded = if takes_body { str::from_utf8(call.body()).unwrap() } else { call.uri().query().unwrap_or("") };
    Ok((decode(encoded), Vec::new()))
}

pub fn decode(encoded: &str) -> Params {
    reqwest::Url::parse(&format!("form:?{encoded}")).unwrap().query_pairs().into_owned().collect()
}

/// The fields come in a fixed order, and the file last.
fn multipart(body: &[u8], boundary: &str) -> Option<(Params, Vec<u8>)> {
    let (mut params, mut rest) = (Params::new(), body);
    let line = |rest: &mut &[u8]| {
        let (line, after) = rest.split_at(rest.windows(2).position(|pair| pair == b"\r\n")?);
        *rest = &after[2..];
        String::from_utf8(line.to_vec()).ok()
    };
    for name in ["content", "checksum-algorithm", "checksum", "filename"] {
        (line(&mut rest)? == format!("--{boundary}")).then_some(())?;
        let more =
            line(&mut rest)?.strip_prefix(&format!("Content-Disposition: form-data; name=\"{name}\""))?.to_owned();
        while !line(&mut rest)?.is_empty() {}
        let value = if name == "filename" { more.split('"').nth(1)?.to_owned() } else { line(&mut rest)? };
        params.insert(name.to_owned(), value);
    }
    let file = rest.strip_suffix(format!("\r\n--{boundary}--\r\n").as_bytes())?;
    (params["checksum"] == format!("{:x}", Sha256::digest(file))).then(|| (params, file.to_vec()))
}

/// `known` names the parameters, with a `!` before each that is required.
pub fn verify(params: &Params, known: &str) -> Result<(), Refusal> {
    if let Some(missing) = known.split(' ').filter_map(|it| it.strip_prefix('!')).find(|it| !params.contains_key(*it)) {
        return Err(bad(missing, "property is missing and it is not optional"));
    }
    for (key, value) in params {
        if !known.split(' ').any(|it| it.trim_start_matches('!') == key) {
            return Err(bad(key, "property is not defined in schema"));
        }
        if !is_valid(key, value) {
            return Err(bad(key, "invalid format"));
        }
    }
    Ok(())
}

fn is_valid(key: &str, value: &str) -> bool {
    let within = |least, most| value.parse::<u64>().is_ok_and(|number| (least..=most).contains(&number));
    let made_of = |text: &str, more: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
    };
    let properties = |known: &str| {
        let keys: Vec<_> = value.split(',').map(|part| part.split('=').next().unwrap()).collect();
        keys.iter().all(|key| known.split(' ').any(|it| it == *key) && keys.iter().filter(|it| *it == key).count() == 1)
    };
    match key {
        "newid" | "vmid" => within(100, 999_999_999),
        "cores" | "sockets" => within(1, 8192),
        "memory" => within(16, u64::MAX),
        "balloon" | "limit" => within(0, u64::MAX),
        "full" | "purge" => within(0, 1),
        "name" => made_of(value, "-."),
        "tags" => value.split(';').all(|tag| made_of(tag, "_+.-") && !tag.starts_with(['+', '.', '-'])),
        "size" => value.trim_start_matches('+').trim_end_matches(['K', 'M', 'G', 'T']).parse::<f64>().is_ok(),
        "net0" => properties("virtio e1000 bridge tag firewall mtu queues"),
        "smbios1" => value.len() <= 512 && properties("base64 serial uuid"),
        "ipconfig0" => properties("ip gw"),
        "cicustom" => properties("user meta network vendor"),
        "content" => value == "iso",
        "filename" => made_of(value, "-._") && value.ends_with(".iso"),
        "source" => ["archive", "active", "all"].contains(&value),
        _ => value.len() <= 8192,
    }
}
