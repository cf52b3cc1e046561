//! `ebbtide import`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use ebbtide_model::keys;

use super::ClusterArgs;
use super::plan::print;
use crate::import::{Manifests, cluster_autoscaler, clusterman, karpenter};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    source: Source,
}

#[derive(clap::Subcommand)]
enum Source {
    /// Print a config for Karpenter's NodePools and EC2NodeClasses, and report on standard error what became of every
    /// field
    Karpenter {
        #[command(flatten)]
        input: Input,
        /// The EKS cluster's name [default: the value of the classes' karpenter.sh/discovery tag]
        #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
        cluster: Option<String>,
    },
    /// Print a config for Cluster Autoscaler's Deployment and ConfigMaps, and report on standard error what became of
    /// every flag
    ClusterAutoscaler {
        #[command(flatten)]
        input: Input,
        /// Which of several Deployments to import
        #[arg(long, value_name = "[NAMESPACE/]NAME")]
        deployment: Option<String>,
    },
    /// Print a config for Clusterman's pools, and report on standard error what became of every key
    Clusterman {
        /// A `<pool>.kubernetes` file, a cluster's folder of them, or a folder above that
        path: PathBuf,
        /// Clusterman's service file [default: clusterman.yaml beside the pool files, or up to two folders above]
        #[arg(long, value_name = "FILE")]
        service: Option<PathBuf>,
        /// The cluster's name, as in the groups' tags [default: the name of the pool files' folder]
        #[arg(long, value_name = "NAME")]
        cluster: Option<String>,
        /// The AWS region [default: the cluster's in the service file]
        #[arg(long, value_name = "REGION")]
        region: Option<String>,
    },
}

#[derive(clap::Args)]
struct Input {
    /// YAML or JSON manifests, folders of them, or - for standard input [default: read the cluster]
    #[arg(value_name = "FILE", conflicts_with_all = ["kubeconfig", "context"])]
    files: Vec<PathBuf>,
    /// The AWS region [default: the one that the manifests or the cluster's nodes name]
    #[arg(long, value_name = "REGION", value_parser = word)]
    region: Option<String>,
    #[command(flatten)]
    connection: ClusterArgs,
}

fn word(text: &str) -> Result<String, &'static str> {
    let is_valid = !text.is_empty() && keys::is_label_value(text);
    is_valid.then(|| text.to_owned()).ok_or("use up to 63 letters and digits, with `-`, `_` or `.` between")
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let imported = match args.source {
        Source::Karpenter { input: Input { files, region, connection }, cluster } => {
            let manifests = if files.is_empty() {
                karpenter::read_cluster(&connection.connect().await?).await?
            } else {
                Manifests::read(&files, &karpenter::KINDS)?
            };
            karpenter::import(&manifests, &karpenter::Request { cluster, region })?
        }
        Source::ClusterAutoscaler { input: Input { files, region, connection }, deployment } => {
            let request = cluster_autoscaler::Request { deployment, region };
            let manifests = if files.is_empty() {
                cluster_autoscaler::read_cluster(&connection.connect().await?, &request).await?
            } else {
                Manifests::read(&files, &cluster_autoscaler::KINDS)?
            };
            cluster_autoscaler::import(&manifests, &request)?
        }
        Source::Clusterman { path, service, cluster, region } => {
            clusterman::import(&clusterman::Request { path, service, cluster, region })?
        }
    };
    let printed = print(&imported.config);
    let _ = io::stderr().write_all(imported.report.as_bytes());
    printed
}
