//! `ebbtide nodes`.

mod inventory;
mod machines;
mod service;

use super::operating::SessionArgs;
use super::plan::WideOutputArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the nodes, and with a config the machines that have none.
    List(inventory::ListArgs),
    /// Show one node in full.
    Show(inventory::ShowArgs),
    /// Keep new pods off nodes. The daemon then leaves them alone until their TTL ends.
    Cordon(service::CordonArgs),
    /// Put nodes back in service, and call off any drain of ours.
    Uncordon(service::CordonArgs),
    /// Cordon nodes and evict their pods, within their disruption budgets.
    Drain(service::DrainArgs),
    /// Order burst workers, which stay until their TTL ends.
    Provision(machines::ProvisionArgs),
    /// Move the end of a TTL later.
    Extend(service::ExtendArgs),
    /// Destroy a drained burst node and its machine. Never a permanent node.
    Destroy(machines::DestroyArgs),
}

/// The flags of every command that changes something.
#[derive(clap::Args)]
struct ChangeArgs {
    /// Make the checks and say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    session: SessionArgs,
    #[command(flatten)]
    output: WideOutputArgs,
}

impl ChangeArgs {
    /// What each line of a result ends with.
    fn suffix(&self) -> &'static str {
        if self.dry_run { " (dry run)" } else { "" }
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    match args.command {
        Command::List(args) => inventory::list(args).await,
        Command::Show(args) => inventory::show(args).await,
        Command::Cordon(args) => service::cordon(args).await,
        Command::Uncordon(args) => service::uncordon(args).await,
        Command::Drain(args) => service::drain(args).await,
        Command::Provision(args) => machines::provision(args).await,
        Command::Extend(args) => service::extend(args).await,
        Command::Destroy(args) => machines::destroy(args).await,
    }
}
