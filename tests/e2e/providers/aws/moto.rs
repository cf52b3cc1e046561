//! moto on loopback, behind a stand-in for the failures that it lacks.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use aws_sdk_autoscaling::config::{BehaviorVersion, Credentials, Region, SharedCredentialsProvider};
use aws_sdk_autoscaling::operation::create_auto_scaling_group::builders::CreateAutoScalingGroupFluentBuilder;
use aws_sdk_autoscaling::types::AutoScalingGroup;
use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Process, command, find_program, free_port, scrape, wait_until};
use crate::providers::gate::{Call, Gate, forward, loopback_client};
use crate::providers::platform::{Names, Platform, small_node, write};

pub const FAKE_KEY: &str = "testing-key-0123456789";
const QUEUE: &str = "123456789012/notices";

#[derive(Default)]
pub struct Faults {
    /// The next calls of an action fail with these codes, the last first.
    pub errors: BTreeMap<&'static str, Vec<&'static str>>,
    /// The desired capacity of each group that launches nothing.
    pub unfilled: BTreeMap<String, String>,
    /// The status of the latest launch of such a group.
    pub launch_status: Option<&'static str>,
    /// The description of that launch.
    pub launch_description: Option<&'static str>,
    /// The status of the latest instance refresh of any group.
    pub refresh_status: Option<&'static str>,
    /// What EKS says of the node group `workers` of the cluster `prod`. Without it, the right is missing.
    pub node_group: Option<Value>,
    /// The name of each group that was described.
    pub described: Vec<String>,
    /// Replaced in each description of groups.
    pub rewrite: Option<(&'static str, &'static str)>,
}

pub struct Moto {
    pub scaling: aws_sdk_autoscaling::Client,
    pub sqs: aws_sdk_sqs::Client,
    pub port: u16,
    faults: Arc<Mutex<Faults>>,
    gate: Gate,
    _server: Process,
    folder: TempDir,
}

impl Moto {
    pub async fn start() -> Option<Self> {
        let (mut moto, port, folder) = (command(find_program("moto_server")?), free_port(), TempDir::new().unwrap());
        let server = Process::spawn("moto", moto.args(["-H", "127.0.0.1", "-p", &port.to_string()])).terse();
        wait_until("moto answers", async || scrape(port, "/moto-api/").await.is_some()).await;
        write(folder.path(), "key", FAKE_KEY);
        let config = aws_config::SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new("us-east-1"))
            .credentials_provider(SharedCredentialsProvider::new(Credentials::new(
                FAKE_KEY, FAKE_KEY, None, None, "test",
            )))
            .endpoint_url(format!("http://127.0.0.1:{port}"))
            .build();
        let (scaling, sqs) = (aws_sdk_autoscaling::Client::new(&config), aws_sdk_sqs::Client::new(&config));
        let launch = scaling.create_launch_configuration().launch_configuration_name("worker");
        launch.image_id("ami-12c6146b").instance_type("t3.medium").send().await.unwrap();
        sqs.create_queue().queue_name("notices").send().await.unwrap();

        let (faults, http) = (Arc::new(Mutex::new(Faults::default())), loopback_client());
        let shared = faults.clone();
        let backend = move |call| {
            let (faults, http) = (shared.clone(), http.clone());
            Box::pin(async move { answer(&faults, &http, port, call).await.into_response() }) as _
        };
        let gate = Gate::start(None, Arc::new(backend)).await;
        Some(Self { scaling, sqs, port, faults, gate, _server: server, folder })
    }

    pub fn faults(&self) -> MutexGuard<'_, Faults> {
        self.faults.lock().unwrap()
    }

    pub fn new_group(&self, name: &str) -> CreateAutoScalingGroupFluentBuilder {
        let group = self.scaling.create_auto_scaling_group().auto_scaling_group_name(name);
        group.launch_configuration_name("worker").min_size(0).max_size(5).availability_zones("us-east-1a")
    }

    pub async fn group(&self, name: &str) -> AutoScalingGroup {
        let found = self.scaling.describe_auto_scaling_groups().auto_scaling_group_names(name).send().await;
        found.unwrap().auto_scaling_groups()[0].clone()
    }

    pub fn queue_url(&self) -> String {
        format!("{}/{QUEUE}", self.gate.url)
    }

    pub async fn give_notice(&self, kind: &str, instance: &str) {
        let event =
            json!({"version": "0", "source": "aws.ec2", "detail-type": kind, "detail": {"instance-id": instance}});
        self.sqs.send_message().queue_url(self.queue_url()).message_body(event.to_string()).send().await.unwrap();
    }
}

/// Every description of groups starts with a page that is empty, as AWS allows.
async fn answer(faults: &Mutex<Faults>, http: &reqwest::Client, port: u16, call: Call) -> (StatusCode, String) {
    let form = String::from_utf8_lossy(call.body()).into_owned();
    let param = |key: &str| form.split('&').find_map(|it| it.strip_prefix(key)?.strip_prefix('=')).unwrap_or("");
    let action = param("Action");
    let result = |xml: &str| {
        (StatusCode::OK, format!("<{action}Response><{action}Result>{xml}</{action}Result></{action}Response>"))
    };
    {
        let mut faults = faults.lock().unwrap();
        if let Some(code) = faults.errors.get_mut(action).and_then(Vec::pop) {
            let error = format!("<Error><Code>{code}</Code><Message>refused {FAKE_KEY}</Message></Error>");
            return (StatusCode::BAD_REQUEST, format!("<ErrorResponse>{error}</ErrorResponse>"));
        }
        if call.uri().path() == "/clusters/prod/node-groups/workers" {
            let denied = (StatusCode::FORBIDDEN, json!({"message": "not authorized"}).to_string());
            return faults
                .node_group
                .as_ref()
                .map_or(denied, |it| (StatusCode::OK, json!({"nodegroup": it}).to_string()));
        }
        if action == "DescribeInstanceRefreshes" {
            let latest = faults.refresh_status.map(|status| format!("<member><Status>{status}</Status></member>"));
            return result(&format!("<InstanceRefreshes>{}</InstanceRefreshes>", latest.unwrap_or_default()));
        }
        if action == "DescribeAutoScalingGroups" && param("NextToken").is_empty() {
            faults.described.push(param("AutoScalingGroupNames.member.1").into());
        }
        let status = faults.launch_status.unwrap_or("Failed");
        let description = faults.launch_description.unwrap_or("Launching a new EC2 instance.");
        match (action, faults.unfilled.get_mut(param("AutoScalingGroupName"))) {
            ("DescribeAutoScalingGroups", _) if param("NextToken").is_empty() => {
                return result("<AutoScalingGroups/><NextToken>more</NextToken>");
            }
            ("SetDesiredCapacity", Some(desired)) => {
                *desired = param("DesiredCapacity").into();
                return result("");
            }
            ("DescribeScalingActivities", Some(desired)) if desired != "0" => {
                return result(&format!(
                    "<Activities><member><ActivityId>{desired}</ActivityId><StartTime>{:.0}</StartTime><StatusCode>{status}</StatusCode>\
                     <Description>{description}</Description><StatusMessage>We currently do not have \
                     sufficient t3.medium capacity.</StatusMessage></member></Activities>",
                    jiff::Timestamp::now(),
                ));
            }
            _ => {}
        }
    }
    let mut call = call.map(|_| form.replace("&NextToken=more", "").into());
    call.headers_mut().remove(http::header::CONTENT_LENGTH);
    let (status, mut body) = forward(http, port, call).await;
    let faults = faults.lock().unwrap();
    if let Some(desired) = faults.unfilled.get(param("AutoScalingGroupNames.member.1")) {
        body = body.replace("<DesiredCapacity>0<", &format!("<DesiredCapacity>{desired}<"));
    }
    (status, faults.rewrite.iter().fold(body, |body, (from, to)| body.replace(from, to)))
}

#[async_trait(?Send)]
impl Platform for Moto {
    fn config(&self) -> Value {
        let key = json!({"file": self.folder.path().join("key")});
        json!({
            "kind": "aws-asg", "region": "us-east-1", "endpoint": self.gate.url, "queue_url": self.queue_url(),
            "credentials": {"access_key_id": key, "secret_access_key": key}, "refresh": "500ms",
        })
    }

    fn gate(&self) -> &Gate {
        &self.gate
    }

    async fn add_group(&self, id: &str) {
        self.new_group(id).send().await.unwrap();
    }

    async fn machines(&self, id: &str) -> Names {
        self.group(id).await.instances().iter().map(|it| it.instance_id().unwrap().to_owned()).collect()
    }

    async fn add_stranger(&self, _id: &str) -> String {
        self.new_group("theirs").desired_capacity(1).send().await.unwrap();
        self.machines("theirs").await.pop_first().unwrap()
    }

    async fn has_stranger(&self, _id: &str, name: &str) -> bool {
        self.machines("theirs").await.contains(name)
    }

    async fn sell_out(&self, id: &str) {
        self.faults().unfilled.insert(id.into(), "0".into());
    }

    async fn node_of(&self, _id: &str, machine: &str) -> Option<Value> {
        let mut node = small_node(&format!("ip-{machine}"));
        node["spec"]["providerID"] = format!("aws:///us-east-1a/{machine}").into();
        Some(node)
    }
}
