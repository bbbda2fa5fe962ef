//! Which node a dialling agent speaks for, by a TokenReview in its own cluster.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tonic::Status;
use unmoor_core::{
    model::{Key, names::TOKEN_AUDIENCE, slim::decode},
    slim,
};

use crate::{
    k8s::Kind,
    witnesses::{
        guest::Speaker,
        workload::{self, Workload},
    },
};

slim! {
    struct ReviewStatus {
        authenticated: bool,
        audiences: Vec<String>,
        user: User,
    }

    struct User {
        username: String,
        extra: BTreeMap<String, Vec<String>>,
    }
}

pub async fn authenticate(
    workload: &Workload,
    token: &str,
    account: &Key,
) -> Result<Speaker, Status> {
    // The caller is not known yet, so the cause goes to the log and not to it.
    let unavailable = |cause: workload::Error| {
        tracing::debug!(%cause, cluster = %workload.cluster, "cannot review a token");
        Status::unavailable("the coordinator cannot reach this cluster's API server")
    };
    let kind = Kind::new("authentication.k8s.io/v1", "TokenReview", "tokenreviews");
    let body = json!({ "metadata": {}, "spec": { "token": token, "audiences": [TOKEN_AUDIENCE] } });
    let api = workload.review_api().await.map_err(unavailable)?;
    let review = api.create(&kind, body).await;
    let review = review.map_err(|error| unavailable(workload.failed(&error)))?;
    speaker(&review.data["status"], account)
}

fn speaker(status: &Value, account: &Key) -> Result<Speaker, Status> {
    let status: ReviewStatus = decode(status);
    // An authenticator that knows nothing of audiences accepts the token and returns none.
    let for_us = (status.audiences.iter()).any(|audience| audience == TOKEN_AUDIENCE);
    if !status.authenticated || !for_us {
        return Err(Status::unauthenticated(format!(
            "the token is not valid in this cluster for audience {TOKEN_AUDIENCE}"
        )));
    }
    let expected = format!(
        "system:serviceaccount:{}:{}",
        account.namespace, account.name
    );
    if status.user.username != expected {
        return Err(Status::permission_denied(format!(
            "only ServiceAccount {account} may report"
        )));
    }
    let extra = |name: &str| {
        let values = status
            .user
            .extra
            .get(&format!("authentication.kubernetes.io/{name}"))?;
        values.first().cloned().filter(|value| !value.is_empty())
    };
    match (extra("pod-uid"), extra("node-name"), extra("node-uid")) {
        (Some(_), Some(node), Some(node_uid)) => Ok(Speaker { node, node_uid }),
        _ => Err(Status::permission_denied(
            "the token is not bound to a pod on a Node; that needs Kubernetes 1.30 or later",
        )),
    }
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;

    fn review(change: impl FnOnce(&mut Value)) -> Result<Speaker, Code> {
        let mut status = json!({
            "authenticated": true,
            "audiences": ["unmoor"],
            "user": {
                "username": "system:serviceaccount:unmoor-system:unmoor-agent",
                "extra": {
                    "authentication.kubernetes.io/pod-uid": ["p"],
                    "authentication.kubernetes.io/node-name": ["n1"],
                    "authentication.kubernetes.io/node-uid": ["u1"],
                },
            },
        });
        change(&mut status);
        speaker(&status, &Key::new("unmoor-system", "unmoor-agent")).map_err(|e| e.code())
    }

    #[test]
    fn the_token_names_the_node() {
        let speaker = review(|_| {}).unwrap();
        assert_eq!((&*speaker.node, &*speaker.node_uid), ("n1", "u1"));
    }

    #[test]
    fn each_check_refuses_on_its_own() {
        let unauthenticated = Err(Code::Unauthenticated);
        assert_eq!(
            review(|s| s["authenticated"] = json!(false)),
            unauthenticated
        );
        assert_eq!(review(|s| s["audiences"] = json!([])), unauthenticated);
        let denied = Err(Code::PermissionDenied);
        let other = json!("system:serviceaccount:default:unmoor-agent");
        assert_eq!(review(|s| s["user"]["username"] = other), denied);
        for extra in ["pod-uid", "node-name", "node-uid"] {
            let key = format!("authentication.kubernetes.io/{extra}");
            assert_eq!(review(|s| s["user"]["extra"][&key] = json!([])), denied);
        }
    }
}
