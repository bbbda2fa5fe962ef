//! How a capture spells the gRPC API's types.

use serde::{Deserialize, Serialize};
use unmoor_proto::v1;

#[derive(Serialize, Deserialize)]
#[serde(remote = "v1::DiskIdentity", default = "v1::DiskIdentity::default")]
pub struct Identity {
    serial: String,
    wwid: String,
    vendor: String,
    model: String,
    lun: Option<u64>,
    target: String,
    map_name: String,
    map_uuid: String,
    links: Vec<String>,
    device_path: String,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "v1::Holder", default = "v1::Holder::default")]
pub struct Holder {
    #[serde(with = "hold_kind")]
    kind: i32,
    pid: u32,
    process: String,
    container_id: String,
    pod_uid: String,
    path: String,
    device: String,
    detail: String,
}

/// Spells a value of type `$stored` by its name in the enum `$named`.
macro_rules! by_name {
    ($module:ident, $named:ident, $stored:ty) => {
        #[allow(
            clippy::trivially_copy_pass_by_ref,
            clippy::unnecessary_fallible_conversions,
            clippy::useless_conversion
        )]
        pub mod $module {
            use serde::{Deserialize, Deserializer, Serializer, de::Error};
            use unmoor_proto::v1::$named;

            pub fn serialize<S: Serializer>(value: &$stored, out: S) -> Result<S::Ok, S::Error> {
                out.serialize_str($named::try_from(*value).unwrap_or_default().as_str_name())
            }

            pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<$stored, D::Error> {
                let name = String::deserialize(input)?;
                let value = $named::from_str_name(&name).map(Into::into);
                value.ok_or_else(|| Error::custom(format!("unknown value `{name}`")))
            }
        }
    };
}

by_name!(transport, Transport, Transport);
by_name!(hold_kind, HoldKind, i32);
