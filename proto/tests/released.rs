//! The released public items, with their types. A break shows as an error in compiling this file.
//!
//! `buf breaking` keeps the messages. Here is what `build.rs` decides about their code.

use std::collections::HashMap;

use prost::Message;
use prost_types::{FileDescriptorSet, Timestamp};
use tonic::{server::NamedService, transport::Channel};
use unmoor_proto::{
    CLUSTER_METADATA, DESCRIPTORS, MAX_REPORT_BYTES,
    text::printable,
    v1::{
        self,
        agent_service_client::AgentServiceClient,
        agent_service_server::{AgentService, AgentServiceServer},
        query_service_client::QueryServiceClient,
        query_service_server::{QueryService, QueryServiceServer},
        witness_service_client::WitnessServiceClient,
        witness_service_server::{WitnessService, WitnessServiceServer},
    },
};

const _: fn(&str, usize) -> String = printable;
const _: fn(v1::Transport) -> bool = v1::Transport::is_network;
const _: fn(&v1::Snapshot) -> Vec<&v1::Disk> = |snapshot| snapshot.unexplained_disks().collect();
const _: (&[u8], &str, usize) = (DESCRIPTORS, CLUSTER_METADATA, MAX_REPORT_BYTES);

const _: fn(v1::LookRequest) -> HashMap<String, Vec<u8>> = |request| request.credentials;
const _: fn(v1::Volume) -> Option<Timestamp> = |volume| volume.detached_at;
const _: fn(Channel) -> AgentServiceClient<Channel> = AgentServiceClient::new;
const _: fn(Channel) -> QueryServiceClient<Channel> = QueryServiceClient::new;
const _: fn(Channel) -> WitnessServiceClient<Channel> = WitnessServiceClient::new;

fn _servers(
    agent: impl AgentService,
    query: impl QueryService,
    witness: impl WitnessService,
) -> (impl NamedService, impl NamedService, impl NamedService) {
    (
        AgentServiceServer::new(agent),
        QueryServiceServer::new(query),
        WitnessServiceServer::new(witness),
    )
}

#[test]
fn a_released_agent_is_still_understood() {
    assert_eq!(CLUSTER_METADATA, "unmoor-cluster");
    const { assert!(MAX_REPORT_BYTES >= 2 * 1024 * 1024) };
}

#[test]
fn the_descriptors_have_every_service() {
    let files = FileDescriptorSet::decode(DESCRIPTORS).unwrap().file;
    let services = files.iter().flat_map(|file| &file.service);
    let names = services
        .map(prost_types::ServiceDescriptorProto::name)
        .collect::<Vec<_>>();
    for name in ["AgentService", "QueryService", "WitnessService"] {
        assert!(names.contains(&name), "{name} is gone");
    }
}
