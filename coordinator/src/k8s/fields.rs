//! Lenient reads from an object's JSON.

use serde_json::Value;

use crate::time::Time;

/// Reads by JSON pointer. A missing field, or one of another type, reads as empty.
pub trait Fields {
    fn text(&self, pointer: &str) -> &str;
    fn items(&self, pointer: &str) -> &[Value];
    fn flag(&self, pointer: &str) -> Option<bool>;
    fn number(&self, pointer: &str) -> Option<u64>;

    fn time(&self, pointer: &str) -> Option<Time> {
        self.text(pointer).parse().ok()
    }

    /// The entry of this type in a list of conditions, or null.
    fn condition(&self, list: &str, kind: &str) -> &Value {
        (self.items(list).iter())
            .find(|condition| condition.text("/type") == kind)
            .unwrap_or(&Value::Null)
    }
}

impl Fields for Value {
    fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or("")
    }

    fn items(&self, pointer: &str) -> &[Value] {
        (self.pointer(pointer).and_then(Value::as_array)).map_or(&[], Vec::as_slice)
    }

    fn flag(&self, pointer: &str) -> Option<bool> {
        self.pointer(pointer).and_then(Value::as_bool)
    }

    fn number(&self, pointer: &str) -> Option<u64> {
        self.pointer(pointer).and_then(Value::as_u64)
    }
}
