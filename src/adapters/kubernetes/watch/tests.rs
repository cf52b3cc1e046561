//! A mirror, fed by a scripted server on loopback.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use axum::extract::RawQuery;
use ebbtide_model::Name;
use serde_json::{Value, json};

use super::{Mirror, Source};

struct Script {
    mirror: Mirror<u64>,
    queries: Arc<Mutex<Vec<String>>>,
}

impl Script {
    /// Each answer is a list of JSON lines. Once they run out, the server says nothing more.
    async fn play(answers: Vec<Vec<Value>>) -> Self {
        let (answers, queries) = (Arc::new(Mutex::new(VecDeque::from(answers))), Arc::<Mutex<Vec<_>>>::default());
        let asked = queries.clone();
        let answer = move |RawQuery(query): RawQuery| async move {
            asked.lock().unwrap().push(query.unwrap_or_default());
            let next = answers.lock().unwrap().pop_front();
            let Some(lines) = next else { return std::future::pending().await };
            lines.iter().map(|line| format!("{line}\n")).collect::<String>()
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        let client = kube::Client::try_from(kube::Config::new(url.parse().unwrap())).unwrap();
        Self { mirror: Mirror::spawn(Source::new(&client, "/things"), reduce, Arc::default()), queries }
    }

    async fn after_requests(&self, count: usize) -> Vec<String> {
        while self.queries.lock().unwrap().len() < count {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        self.queries.lock().unwrap().clone()
    }

    async fn contents(&self) -> Value {
        json!(self.mirror.read().await.unwrap())
    }
}

fn reduce(json: &str) -> serde_json::Result<(Name, u64)> {
    let thing: Value = serde_json::from_str(json)?;
    serde_json::from_value(json!([thing["metadata"]["name"], thing["size"]]))
}

fn thing(name: &str, size: impl Into<Value>, version: &str) -> Value {
    json!({"metadata": {"name": name, "resourceVersion": version}, "size": size.into()})
}

fn page(version: &str, next: &str, items: &[Value]) -> Vec<Value> {
    vec![json!({"metadata": {"resourceVersion": version, "continue": next}, "items": items})]
}

fn event(change: &str, object: Value) -> Value {
    json!({"type": change, "object": object})
}

#[tokio::test]
async fn it_reads_every_page_and_resumes_from_the_last_bookmark() {
    let changes = [event("DELETED", thing("a", 1, "6")), event("ADDED", thing("c", 3, "7"))];
    let script = Script::play(vec![
        page("5", "more", &[thing("a", 1, "1")]),
        page("5", "", &[thing("b", 2, "2")]),
        [&changes[..], &[event("BOOKMARK", json!({"metadata": {"resourceVersion": "90"}}))]].concat(),
    ])
    .await;
    let queries = script.after_requests(4).await;
    for (query, part) in queries[1..].iter().zip(["continue=more", "resourceVersion=5", "resourceVersion=90"]) {
        assert!(query.contains(part), "{queries:?}");
    }
    assert_eq!(script.contents().await, json!({"b": 2, "c": 3}));
}

#[tokio::test]
async fn a_forgotten_place_leads_to_a_new_list() {
    let script = Script::play(vec![
        page("5", "", &[thing("a", 1, "1"), thing("b", 2, "2")]),
        vec![event("ERROR", json!({"code": 410, "message": "too old"}))],
        page("50", "", &[thing("b", 20, "40")]),
    ])
    .await;
    assert!(script.after_requests(4).await[3].contains("resourceVersion=50"));
    assert_eq!(script.contents().await, json!({"b": 20}));
}

#[tokio::test]
async fn a_copy_that_lacks_an_object_is_an_error_until_the_object_can_be_read() {
    let odd = page("5", "", &[thing("a", 1, "1"), thing("b", "large", "2")]);
    let script = Script::play(vec![odd.clone()]).await;
    assert!(script.mirror.read().await.unwrap_err().to_string().contains("b cannot be read"));

    let script = Script::play(vec![odd, vec![event("MODIFIED", thing("b", 2, "6"))]]).await;
    script.after_requests(3).await;
    assert_eq!(script.contents().await, json!({"a": 1, "b": 2}));
}

#[tokio::test(start_paused = true)]
async fn silence_makes_a_copy_stale_though_nothing_failed() {
    let health = super::Health::default();
    health.heard();
    tokio::time::advance(super::health::LONGEST_SILENCE).await;
    assert!(health.stale_for().is_zero());
    tokio::time::advance(std::time::Duration::from_secs(1)).await;
    assert_eq!(health.stale_for().as_secs(), 41);
}
