//! What a Machine went through, for the error of a part that fails.

use anyhow::{Result, anyhow};
use serde_json::Value;

use crate::{
    kubernetes::{
        Object,
        api::{is_deleting, text},
    },
    world::{Verdict, has_hook, step},
};

/// Does the work, and adds the Machine's timeline to its error.
pub fn traced<T>(machine: &Object, work: impl FnOnce() -> Result<T>) -> Result<T> {
    work().map_err(|error| {
        let mut rows: Vec<_> = machine.history().iter().map(|it| row(it)).collect();
        rows.dedup();
        let (name, rows) = (&machine.name, rows.join("\n  "));
        anyhow!("{error:#}\nThe timeline of Machine {name}:\n  {rows}")
    })
}

/// [`traced`] for each of them, until one fails.
pub fn each_traced(machines: &[Object], work: impl Fn(&Object) -> Result<()>) -> Result<()> {
    (machines.iter()).try_for_each(|machine| traced(machine, || work(machine)))
}

fn row(machine: &Value) -> String {
    if machine.is_null() {
        return "gone".into();
    }
    let step = if is_deleting(machine) {
        step(machine)
    } else {
        text(&machine["status"]["phase"])
    };
    let hook = if has_hook(machine) { "hook" } else { "no hook" };
    let Verdict {
        reason, message, ..
    } = Verdict::of(machine);
    let row = format!(
        "{step:<34}{hook:<9}{reason:<19}{}",
        message.replace('\n', " ")
    );
    row.trim_end().into()
}
