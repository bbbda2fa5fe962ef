//! The platforms that have a witness, picked by a providerID's scheme.
//!
//! A Secret's author is a tenant. Nothing here reads a file that a Secret names, and no error
//! quotes a Secret or more of a reply than a short code.

mod aws;
mod azure;
mod cloudstack;
mod elf;
mod gce;
mod hetzner;
mod http;
mod identity;
mod oauth;
mod openstack;
mod plugin;
mod proxmox;
#[cfg(test)]
mod replay;
mod secret;
mod session;
#[cfg(test)]
mod testing;
mod tls;
mod vsphere;
mod xml;

use std::sync::Arc;

use unmoor_core::model::names::SCOPE_ANNOTATION;
use unmoor_proto::text::printable;

pub use identity::{AwsFlags, Identities, IdentityFlags};
pub use plugin::{flag as plugin_flag, open as plugin};

use self::secret::Secret;
use super::witness::{Credentials, Unknown, Witness};

/// Those whose Secrets have the most telling keys come first.
const PLATFORMS: &[Platform] = &[
    openstack::PLATFORM,
    elf::PLATFORM,
    cloudstack::PLATFORM,
    azure::PLATFORM,
    gce::PLATFORM,
    hetzner::PLATFORM,
    proxmox::PLATFORM,
    aws::PLATFORM,
    vsphere::PLATFORM,
];
/// How many requests one look may have under way.
const PARALLEL_REQUESTS: usize = 8;
/// Names nothing, so a check can ask for it to prove a permission.
const NIL_UUID: &str = "00000000-0000-0000-0000-000000000000";

type Opened = Result<Arc<dyn Witness>, Unknown>;

struct Platform {
    scheme: &'static str,
    /// Whether a Secret looks like one of this platform's.
    recognises: fn(Secret<'_>) -> bool,
    /// Makes a witness, with no I/O.
    open: fn(Setup<'_>) -> Opened,
    /// How the providerIDs start of machines that share its Clusters and are none of its VMs.
    foreign: &'static [&'static str],
    /// Set if it can use the coordinator's own identity.
    federation: Option<identity::Federation>,
}

/// What a witness is made from.
#[derive(Clone, Copy)]
struct Setup<'a> {
    scheme: &'static str,
    secret: Secret<'a>,
    /// The Secret's.
    namespace: &'a str,
    identities: &'a Identities,
}

impl Platform {
    const fn new(
        scheme: &'static str,
        recognises: fn(Secret<'_>) -> bool,
        open: fn(Setup<'_>) -> Opened,
    ) -> Self {
        Self {
            scheme,
            recognises,
            open,
            foreign: &[],
            federation: None,
        }
    }
}

fn find(scheme: &str) -> Option<&'static Platform> {
    PLATFORMS.iter().find(|platform| platform.scheme == scheme)
}

pub fn is_built_in(scheme: &str) -> bool {
    find(scheme).is_some()
}

pub fn is_foreign(provider_id: &str) -> bool {
    (PLATFORMS.iter().flat_map(|platform| platform.foreign))
        .any(|start| provider_id.starts_with(start))
}

/// Makes a witness, with no I/O. `namespace` is the Secret's.
pub fn open(
    scheme: &str,
    credentials: &Credentials,
    namespace: &str,
    identities: &Identities,
) -> Opened {
    let platform = find(scheme).ok_or_else(|| {
        let mut known: Vec<_> = PLATFORMS.iter().map(|platform| platform.scheme).collect();
        known.sort_unstable();
        Unknown::new(format!(
            "no witness knows {}:// providerIDs; {} are built in, and --witness-plugin adds others",
            printable(scheme, 40),
            known.join(", ")
        ))
    })?;
    (platform.open)(Setup {
        scheme: platform.scheme,
        secret: Secret(credentials),
        namespace,
        identities,
    })
}

/// The platform that a Secret's keys suggest, for a Cluster with no Machine yet.
pub fn guess_scheme(credentials: &Credentials) -> Option<&'static str> {
    let mut platforms = PLATFORMS.iter();
    let found = platforms.find(|platform| (platform.recognises)(Secret(credentials)));
    found.map(|platform| platform.scheme)
}

/// For a platform whose providerIDs are names. Deleting the Machine would delete the namesake, so
/// the first VM's absence is no proof that nothing is at stake.
fn check_same_vm(id: &str, pinned: &str) -> Result<(), Unknown> {
    if pinned.is_empty() || pinned.eq_ignore_ascii_case(id) {
        return Ok(());
    }
    Err(Unknown::new(format!(
        "another VM has taken the name of the one that was seen; if it is this Machine's, remove \
         the annotation {SCOPE_ANNOTATION}"
    )))
}

/// Whether text from outside is a plain name or ID, safe in a URL or a message.
fn is_word(text: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.len() <= 80
        && text.bytes().all(plain)
}

/// A platform's code or state, for a message.
fn word(text: &str) -> &str {
    if is_word(text) { text } else { "(unreadable)" }
}

fn unknown_state(service: &str, state: &str) -> Unknown {
    let state = word(state);
    Unknown::new(format!(
        "{service} gives the state {state}, which proves nothing"
    ))
}

/// The UUID that ends a providerID, in lower case.
fn uuid_of(provider_id: &str) -> Result<String, Unknown> {
    let last = provider_id.rsplit('/').next().unwrap_or_default();
    (is_uuid(last).then(|| last.to_ascii_lowercase()))
        .ok_or_else(|| Unknown::new("the Machine's providerID does not end in a UUID"))
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|b| b == b'-' || b.is_ascii_hexdigit())
}

/// Whether a disk's name ends as a provisioned PersistentVolume's does, in `pvc-` and a claim's
/// UID. A machine's own disks are named after it, and its name may well have `pvc-` in it.
fn is_named_for_claim(name: &str) -> bool {
    name.rsplit_once("pvc-")
        .is_some_and(|(_, uid)| is_uuid(uid))
}

#[cfg(test)]
mod tests {
    use super::{
        guess_scheme,
        testing::{credentials, refusal},
    };

    #[test]
    fn the_keys_of_a_secret_suggest_its_platform() {
        for (key, scheme) in [
            ("clouds.yaml", Some("openstack")),
            ("cloudtower.yaml", Some("elf")),
            ("roleARN", Some("aws")),
            ("username", Some("vsphere")),
            ("api-key", Some("cloudstack")),
            ("clientSecret", Some("azure")),
            ("credentials.json", Some("gce")),
            ("hcloud", Some("hcloud")),
            ("secret", Some("proxmox")),
            ("token", None),
        ] {
            assert_eq!(guess_scheme(&credentials(&[(key, "x")])), scheme);
        }
    }

    #[test]
    fn an_unknown_scheme_is_named_with_the_way_to_add_it() {
        let cause = refusal("metal", &[]);
        assert!(cause.contains("metal://") && cause.contains("--witness-plugin"));
        assert!(super::PLATFORMS.iter().all(|it| cause.contains(it.scheme)));
    }
}
