//! Structs that name only the fields of a Kubernetes object that Unmoor reads.

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;

/// Declares structs for [`decode`]. Field names are camelCase in JSON.
///
/// A field that is missing, null or of another type takes its default, and the other fields are
/// still read. One odd field must not make a whole object, or a whole list, unreadable.
#[macro_export]
macro_rules! slim {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$field_attribute:meta])* $field_visibility:vis $field:ident: $type:ty,)*
        }
    )*) => {$(
        #[derive(Clone, Debug, Default, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$attribute])*
        $visibility struct $name {$(
            $(#[$field_attribute])*
            #[serde(deserialize_with = "unmoor_core::model::slim::or_default")]
            $field_visibility $field: $type,
        )*}
    )*};
}

pub fn decode<T: DeserializeOwned + Default>(value: &Value) -> T {
    T::deserialize(value).unwrap_or_default()
}

/// For [`slim!`] alone. It relies on the input being parsed already, so that a failure in one field
/// leaves the next where it was.
#[doc(hidden)]
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(T::deserialize(deserializer).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::decode;

    crate::slim! {
        struct Spec {
            node_name: String,
            replicas: Option<u64>,
            finalizers: Vec<String>,
        }
    }

    #[test]
    fn an_odd_field_costs_only_itself() {
        let odd = json!({ "finalizers": null, "nodeName": "n", "replicas": "two", "later": 1 });
        let spec: Spec = decode(&odd);
        assert_eq!(spec.node_name, "n");
        assert_eq!((spec.replicas, spec.finalizers.len()), (None, 0));
    }
}
