//! `ebbtide explain`.

mod text;

use ebbtide_planner::explain;

use super::plan::Args as Options;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    subject: Subject,
}

#[derive(clap::Subcommand)]
enum Subject {
    /// Say what will be bought for a pod, or which rule refuses it on each group and node
    Pod {
        /// A name with no namespace is in `default`
        #[arg(value_name = "NAMESPACE/NAME")]
        name: String,
        #[command(flatten)]
        options: Options,
    },
    /// Say why a node stays or goes, and where its pods would land
    Node {
        name: String,
        #[command(flatten)]
        options: Options,
    },
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (Subject::Pod { name, options } | Subject::Node { name, options }) = &args.subject;
    let situation = options.situation.load().await?;
    let (input, plan) = (situation.input(), situation.plan());
    match args.subject {
        Subject::Pod { .. } => {
            let explanation = explain::pod(input, &plan, &name.clone().into())?;
            options
                .output
                .print_qualified((&explanation, situation.partial.as_ref()), || text::pod(&explanation, options.all))
        }
        Subject::Node { .. } => {
            let explanation = explain::node(input, &plan, name)?;
            options
                .output
                .print_qualified((&explanation, situation.partial.as_ref()), || text::node(&explanation, options.all))
        }
    }
}
