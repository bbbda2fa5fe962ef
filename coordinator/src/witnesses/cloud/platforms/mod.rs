//! The platforms that have a witness, picked by a providerID's scheme.
//!
//! A Secret's author is a tenant. Nothing here reads a file that a Secret names, and no error
//! quotes a Secret or more of a reply than a short code.

mod aws;
mod elf;
mod http;
mod openstack;
mod plugin;
mod secret;
mod session;
#[cfg(test)]
mod testing;
mod tls;
mod vsphere;
mod xml;

use std::sync::Arc;

use unmoor_proto::text::printable;

pub use aws::WebIdentity;
pub use plugin::{flag as plugin_flag, open as plugin};

use self::secret::Secret;
use super::witness::{Credentials, Unknown, Witness};

pub const BUILT_IN: [&str; 4] = ["vsphere", "aws", "openstack", "elf"];

/// Makes a witness, with no I/O. `namespace` is the Secret's.
pub fn open(
    scheme: &str,
    credentials: &Credentials,
    namespace: &str,
    identity: &WebIdentity,
) -> Result<Arc<dyn Witness>, Unknown> {
    let secret = Secret(credentials);
    Ok(match scheme {
        "vsphere" => Arc::new(vsphere::Vsphere::new(secret)?),
        "aws" => Arc::new(aws::Aws::new(secret, namespace, identity)?),
        "openstack" => Arc::new(openstack::OpenStack::new(secret)?),
        "elf" => Arc::new(elf::Elf::new(secret)?),
        other => {
            return Err(Unknown::new(format!(
                "no witness knows {}:// providerIDs; vsphere, aws, openstack and elf are built \
                 in, and --witness-plugin adds others",
                printable(other, 40)
            )));
        }
    })
}

/// The platform that a Secret's keys suggest, for a Cluster with no Machine yet.
pub fn guess_scheme(credentials: &Credentials) -> Option<&'static str> {
    let signs = [
        ("clouds.yaml", "openstack"),
        ("cloudtower.yaml", "elf"),
        ("AccessKeyID", "aws"),
        ("SecretAccessKey", "aws"),
        ("roleARN", "aws"),
        ("server", "vsphere"),
        ("username", "vsphere"),
        ("region", "aws"),
    ];
    (signs.iter()).find_map(|(key, scheme)| credentials.contains_key(*key).then_some(*scheme))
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
            ("token", None),
        ] {
            assert_eq!(guess_scheme(&credentials(&[(key, "x")])), scheme);
        }
    }

    #[test]
    fn an_unknown_scheme_is_named_with_the_way_to_add_it() {
        let cause = refusal("hcloud", &[]);
        assert!(cause.contains("hcloud://") && cause.contains("--witness-plugin"));
    }
}
