//! What can go wrong with a request, and what that means for the caller.

use unmoor_proto::text::printable;

use crate::one_line;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot {verb} {target}: {cause}")]
pub struct Error {
    verb: &'static str,
    target: String,
    cause: String,
    /// The HTTP status, or 0 if the server gave none.
    pub code: u16,
    /// A 404 that names the object. A proxy's 404, or that for an unserved version, does not.
    pub(super) object_missing: bool,
}

impl Error {
    pub(super) fn new(verb: &'static str, target: String, error: &kube::Error) -> Self {
        let (code, cause, object_missing) = match error {
            kube::Error::Api(status) => (
                status.code,
                format!(
                    "{}{} (HTTP {})",
                    status.message.trim(),
                    budget(status),
                    status.code
                ),
                status.code == 404 && (status.details.as_ref()).is_some_and(|d| !d.name.is_empty()),
            ),
            other => (0, root_cause(other), false),
        };
        Self {
            cause: printable(&cause, 400),
            code,
            object_missing,
            ..Self::other(verb, target, "")
        }
    }

    pub fn other(verb: &'static str, target: String, cause: &str) -> Self {
        Self {
            verb,
            target,
            cause: cause.to_owned(),
            code: 0,
            object_missing: false,
        }
    }

    pub(super) fn unanswered(verb: &'static str, target: String) -> Self {
        Self {
            code: 408,
            ..Self::other(verb, target, "the API server did not answer in time")
        }
    }

    /// The object changed, appeared or went away since it was read. Read it and decide again.
    pub fn is_stale(&self) -> bool {
        self.code == 409 || self.object_missing
    }

    /// The server understood and said no, so trying again will not help.
    pub fn is_refusal(&self) -> bool {
        matches!(self.code, 400 | 403 | 404 | 405 | 413 | 422)
    }

    /// The server replied, even if only with an error.
    pub fn was_answered(&self) -> bool {
        !matches!(self.code, 0 | 408)
    }

    pub(super) fn is_transient(&self) -> bool {
        matches!(self.code, 0 | 429 | 500..)
    }
}

/// Which PodDisruptionBudget refused an eviction. The message itself does not say.
fn budget(status: &kube::core::Status) -> String {
    (status.details.iter().flat_map(|details| &details.causes))
        .find(|cause| cause.reason == "DisruptionBudget")
        .map_or(String::new(), |cause| format!(" {}", cause.message))
}

/// The innermost cause. The layers above it say only that a service failed.
fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    one_line(error)
}
