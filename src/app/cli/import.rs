//! `ebbtide import`.

use std::io::{self, Write};
use std::path::PathBuf;

use super::plan::print;
use crate::import::{self, Request};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    source: Source,
}

#[derive(clap::Subcommand)]
enum Source {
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

pub fn run(args: Args) -> anyhow::Result<()> {
    let Source::Clusterman { path, service, cluster, region } = args.source;
    let imported = import::clusterman(&Request { path, service, cluster, region })?;
    let printed = print(&imported.config);
    let _ = io::stderr().write_all(imported.report.as_bytes());
    printed
}
