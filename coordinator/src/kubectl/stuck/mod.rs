//! `why` and `volumes`. Each gets the query API's messages, from a coordinator or, with none, from
//! the same watch run here against the context's own cluster.

mod report;
pub mod volumes;
pub mod why;

use std::{sync::Arc, time::Duration};

use clap::Args;
use unmoor_core::model::{Key, drivers::RiskList};

use super::{
    Error,
    cli::{object, qualified, within_an_hour},
    fleet::Fleet,
    screen::{self, YELLOW},
};
use crate::{
    stuck::{Context, Pace, Watch},
    witnesses::transport::direct::{Direct, NoAgents},
};

/// Whom to ask.
#[derive(Args)]
pub struct Source {
    /// Ask the coordinator about this Cluster [default: ask the context's own cluster and its agents]
    #[arg(long, env = "UNMOOR_CLUSTER", value_name = "[NAMESPACE/]NAME", value_parser = qualified, hide_env = true)]
    cluster: Option<Key>,
    /// The agents, where no coordinator is asked
    #[arg(long, alias = "agent-daemonset", env = "UNMOOR_AGENT_DAEMON_SET", value_name = "NAMESPACE/NAME", default_value = "unmoor-system/unmoor-agent", value_parser = object, hide_env = true)]
    agent_daemon_set: Key,
    /// How long to spend asking nodes that are not known to have a volume
    #[arg(long, env = "UNMOOR_ASK_TIMEOUT", value_name = "DURATION", default_value = "30s", value_parser = within_an_hour, hide_env = true)]
    timeout: Duration,
}

/// The context's own cluster.
struct Own {
    watch: Arc<Watch>,
    direct: Direct,
}

impl Own {
    async fn open(fleet: &Fleet, source: &Source, pace: Pace) -> Result<Self, Error> {
        let direct = Direct::open(fleet.api.clone(), &source.agent_daemon_set).await?;
        let risks = RiskList {
            profiles: direct.profiles.clone(),
            ..RiskList::default()
        };
        let context = Context::new(pace, risks, direct.metrics.clone(), |_| false);
        let watch = Watch::new(direct.workload.clone(), context);
        Ok(Self { watch, direct })
    }

    /// `flags` are those that would have a coordinator asked.
    fn warn_of_missing_agents(&self, flags: &str) {
        let Some(cause) = &self.direct.no_agents else {
            return;
        };
        let other_way = match cause {
            NoAgents::NotInstalled(_) => format!(" If this is a management cluster, add {flags}."),
            NoAgents::Dialling(_) => format!(" In its cluster, add {flags}."),
            NoAgents::Unreadable(_) => String::new(),
        };
        let text = format!("no node can be asked, since {cause}.{other_way}");
        screen::aside("warning: ", YELLOW, &text);
    }
}
