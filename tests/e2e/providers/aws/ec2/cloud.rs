//! An account on moto with a cluster, a role and two subnets, behind the front.

use std::sync::{Arc, MutexGuard};

use async_trait::async_trait;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::super::Moto;
use super::front::{Form, Front, Script, texts};
use crate::providers::gate::Gate;
use crate::providers::platform::{Names, Platform, small_node};

/// One of moto's own images, of Linux on x86.
pub const OWN_IMAGE: &str = "ami-760aaa0f";

pub struct Cloud {
    pub moto: Moto,
    /// In place of the usual ones.
    pub settings: Value,
    front: Arc<Front>,
    gate: Gate,
}

impl Cloud {
    pub async fn start() -> Option<Self> {
        let moto = Moto::start().await?;
        let front = Arc::new(Front::new(moto.port));
        let shared = front.clone();
        let backend = move |call| {
            let front = shared.clone();
            Box::pin(async move { front.answer(call).await.into_response() }) as _
        };
        let cloud = Self { moto, settings: json!({}), front, gate: Gate::start(None, Arc::new(backend)).await };
        cloud.set_up().await;
        Some(cloud)
    }

    async fn set_up(&self) {
        self.call("iam", "CreateRole&RoleName=node&AssumeRolePolicyDocument={}").await;
        self.call("iam", "CreateInstanceProfile&InstanceProfileName=node-profile").await;
        self.call("iam", "AddRoleToInstanceProfile&InstanceProfileName=node-profile&RoleName=node").await;
        let zones = "Filter.1.Name=availability-zone&Filter.1.Value.1=us-east-1a&Filter.1.Value.2=us-east-1b";
        let subnets = self.call("ec2", &format!("DescribeSubnets&{zones}")).await;
        let group = self.call("ec2", "CreateSecurityGroup&GroupName=nodes&GroupDescription=nodes").await;
        for id in [texts(&subnets, "subnetId"), texts(&group, "groupId")].concat() {
            let tag = "Tag.1.Key=karpenter.sh/discovery&Tag.1.Value=prod";
            self.call("ec2", &format!("CreateTags&ResourceId.1={id}&{tag}")).await;
        }
        let template = format!("LaunchTemplateName=mine&LaunchTemplateData.ImageId={OWN_IMAGE}");
        let disk = "LaunchTemplateData.BlockDeviceMapping.1";
        let disk = format!("{disk}.DeviceName=/dev/xvda&{disk}.Ebs.VolumeSize=50");
        self.call("ec2", &format!("CreateLaunchTemplate&{template}&{disk}")).await;
        let cluster = json!({
            "name": "prod", "version": "1.34", "roleArn": "arn:aws:iam::123456789012:role/node",
            "resourcesVpcConfig": {"subnetIds": texts(&subnets, "subnetId")},
        });
        self.front.to_moto("eks", "/clusters").json(&cluster).send().await.unwrap().error_for_status().unwrap();
    }

    /// Straight to moto. `form` begins with the action.
    pub async fn call(&self, service: &str, form: &str) -> String {
        let version = if service == "iam" { "2010-05-08" } else { "2016-11-15" };
        let request = self.front.to_moto(service, "/").header("content-type", "application/x-www-form-urlencoded");
        let response = request.body(format!("Action={form}&Version={version}")).send().await.unwrap();
        let (status, text) = (response.status(), response.text().await.unwrap());
        assert!(status.is_success(), "{form}: {text}");
        text
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.front.script()
    }

    /// The latest call of an action of EC2.
    pub fn latest(&self, action: &str) -> Form {
        self.script().calls.iter().rfind(|(right, _)| *right == format!("ec2:{action}")).unwrap().1.clone()
    }

    /// The description of the running instances that pass a filter.
    pub async fn running(&self, name: &str, value: &str) -> String {
        let running = "Filter.2.Name=instance-state-name&Filter.2.Value.1=running";
        self.call("ec2", &format!("DescribeInstances&Filter.1.Name={name}&Filter.1.Value.1={value}&{running}")).await
    }
}

#[async_trait(?Send)]
impl Platform for Cloud {
    fn config(&self) -> Value {
        let mut config = json!({
            "kind": "ec2", "region": "us-east-1", "cluster": "prod", "role": "node", "endpoint": self.gate.url,
            "credentials": self.moto.config()["credentials"], "refresh": "500ms",
        });
        config.as_object_mut().unwrap().extend(self.settings.as_object().unwrap().clone());
        config
    }

    fn gate(&self) -> &Gate {
        &self.gate
    }

    fn requirements(&self) -> Option<Vec<&'static str>> {
        Some(vec![
            "karpenter.k8s.aws/instance-cpu=2",
            "kubernetes.io/arch=amd64",
            "karpenter.sh/capacity-type=on-demand",
        ])
    }

    async fn add_group(&self, _id: &str) {}

    async fn machines(&self, id: &str) -> Names {
        texts(&self.running("tag:ebbtide.dev/group", id).await, "instanceId").into_iter().map(str::to_owned).collect()
    }

    /// It is of another installation in the same cluster.
    async fn add_stranger(&self, id: &str) -> String {
        let mut form = format!("RunInstances&ImageId={OWN_IMAGE}&MinCount=1&MaxCount=1");
        form += "&TagSpecification.1.ResourceType=instance";
        let tags = [("cluster", "prod"), ("owner", "ebbtide-2"), ("pool", "pool"), ("group", id)];
        for ((key, value), at) in tags.into_iter().zip(1..) {
            let tag = format!("TagSpecification.1.Tag.{at}");
            form += &format!("&{tag}.Key=ebbtide.dev/{key}&{tag}.Value={value}");
        }
        texts(&self.call("ec2", &form).await, "instanceId")[0].to_owned()
    }

    async fn sell_out(&self, id: &str) {
        self.leave_stock(id, 0).await;
    }

    async fn leave_stock(&self, id: &str, count: u32) {
        self.script().stock.insert(id.into(), count as usize);
    }

    async fn node_of(&self, _id: &str, machine: &str) -> Option<Value> {
        let instance = self.running("instance-id", machine).await;
        let mut node = small_node(&format!("ip-{machine}"));
        node["spec"]["providerID"] =
            format!("aws:///{}/{machine}", texts(&instance, "availabilityZone").first()?).into();
        Some(node)
    }
}
