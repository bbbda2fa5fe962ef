//! From a parsed profile file to entries. Each error names the entry and the field.

use glob::Pattern;
use serde_json::{Map, Value};

use super::{Clue, Entry, Says};
use crate::text::printable;

const TRAITS: &str = "deviceStays, mountStays, diesWithVM, listedByCloud";
const CLUES: &str = "handle, diskName, trailingUuid, value: KEY, wwnSlot: KEY, azureLun: KEY \
                     or xenDevice: KEY";

pub fn syntax(error: &serde_saphyr::Error) -> String {
    let message =
        (error.without_snippet()).render_with_formatter(&serde_saphyr::UserMessageFormatter);
    format!("not valid YAML: {}", printable(&message, 300))
}

/// The version may be left out, and so may everything around the list, as in the chart's value.
pub fn entries(document: &Value) -> Result<Vec<Entry>, String> {
    let drivers = match document {
        Value::Object(fields) => drivers(fields)?,
        Value::Array(drivers) => drivers,
        Value::Null => &[][..],
        other => return Err(expected("`drivers:` and a list of entries", other)),
    };
    let mut entries: Vec<Entry> = Vec::with_capacity(drivers.len());
    for (index, value) in drivers.iter().enumerate() {
        let located = |cause: String| {
            let name = value["name"].as_str().filter(|name| !name.is_empty());
            let name = name.map_or(String::new(), |name| format!(" ({})", printable(name, 80)));
            format!("entry {}{name}: {cause}", index + 1)
        };
        let entry = entry(value).map_err(located)?;
        if let Some(first) = entries.iter().position(|it| it.name == entry.name) {
            let cause = format!("name: entry {} has it too; merge the two", first + 1);
            return Err(located(cause));
        }
        entries.push(entry);
    }
    Ok(entries)
}

fn drivers(fields: &Map<String, Value>) -> Result<&[Value], String> {
    // A later version may have other fields, and then the version is the news.
    if let Some(version) = fields.get("version")
        && version.as_f64() != Some(1.0)
        && version != "1"
    {
        let cause = expected("1, the only one that this release reads", version);
        return Err(format!("version: {cause}"));
    }
    let mut drivers = &[][..];
    each(fields, |key, value| {
        match key {
            "version" => {}
            "drivers" if value.is_null() => {}
            "drivers" => drivers = list(value)?,
            _ => return Err(unknown("version, drivers")),
        }
        Ok(())
    })?;
    Ok(drivers)
}

fn entry(value: &Value) -> Result<Entry, String> {
    let fields = (value.as_object()).ok_or_else(|| expected("`name: DRIVER`", value))?;
    let mut entry = Entry::default();
    each(fields, |key, value| {
        match key {
            "name" => entry.name = name(value)?,
            "title" => entry.title = text(value)?.into(),
            "source" => entry.source = text(value)?.into(),
            "testedWith" => entry.tested_with = text(value)?.into(),
            "note" => entry.note = text(value)?.into(),
            "tested" => match value.as_str() {
                Some(how @ ("read" | "simulated" | "run")) => entry.tested = how.into(),
                _ => return Err(expected("read, simulated or run", value)),
            },
            "clues" => entry.clues = Some(items(value, clue)?),
            "handles" => entry.handles = items(value, exception)?,
            _ => {
                let others = "name, title, handles, clues, source, tested, testedWith, note";
                set(&mut entry.says, key, value, others)?;
            }
        }
        Ok(())
    })?;
    if !fields.contains_key("name") {
        return Err("name: missing".into());
    }
    Ok(entry)
}

fn exception(value: &Value) -> Result<(Pattern, Says), String> {
    let fields = (value.as_object()).ok_or_else(|| expected("`match: GLOB`", value))?;
    let (mut pattern, mut says) = (None, Says::default());
    each(fields, |key, value| match key {
        "match" => glob(text(value)?).map(|glob| pattern = Some(glob)),
        _ => set(&mut says, key, value, "match"),
    })?;
    let pattern = pattern.ok_or("match: missing")?;
    if says == Says::default() {
        return Err(format!("it changes nothing; give it one of {TRAITS}"));
    }
    Ok((pattern, says))
}

/// `others` are the fields that the caller has ruled out.
fn set(says: &mut Says, key: &str, value: &Value, others: &str) -> Result<(), String> {
    let field = match key {
        "deviceStays" => &mut says.device_stays,
        "mountStays" => &mut says.mount_stays,
        "diesWithVM" => &mut says.dies_with_vm,
        "listedByCloud" => &mut says.listed_by_cloud,
        _ => return Err(unknown(&format!("{others}, {TRAITS}"))),
    };
    let flag = (value.as_bool()).ok_or_else(|| expected("true or false, unquoted", value))?;
    *field = Some(flag);
    Ok(())
}

fn clue(value: &Value) -> Result<Clue, String> {
    let only = value.as_object().filter(|fields| fields.len() == 1);
    let keyed = only.and_then(|fields| {
        let (kind, key) = fields.iter().next()?;
        Some((kind.as_str(), key.as_str().filter(|it| !it.is_empty())?))
    });
    Ok(match (value.as_str(), keyed) {
        (Some("handle"), _) => Clue::Handle,
        (Some("diskName"), _) => Clue::DiskName,
        (Some("trailingUuid"), _) => Clue::TrailingUuid,
        (_, Some(("value", key))) => Clue::Value(key.into()),
        (_, Some(("wwnSlot", key))) => Clue::WwnSlot(key.into()),
        (_, Some(("azureLun", key))) => Clue::AzureLun(key.into()),
        (_, Some(("xenDevice", key))) => Clue::XenDevice(key.into()),
        _ => return Err(expected(CLUES, value)),
    })
}

/// A name that no driver can have would leave the operator believing in a profile that is not used.
fn name(value: &Value) -> Result<Pattern, String> {
    let name = text(value)?.trim();
    let fits = |c: char| c.is_ascii_alphanumeric() || "-_./*?[]!".contains(c);
    match name.chars().find(|c| !fits(*c)) {
        Some(c) => Err(format!("no driver's name has {c:?}; give one name or glob")),
        None => glob(name),
    }
}

fn glob(text: &str) -> Result<Pattern, String> {
    if text.is_empty() {
        return Err("empty".into());
    }
    Pattern::new(text).map_err(|error| {
        let (why, at) = (error.msg, error.pos + 1);
        format!("not a glob: {why}, at character {at}; use *, ? and [...], with [[] for a bracket")
    })
}

fn text(value: &Value) -> Result<&str, String> {
    value
        .as_str()
        .ok_or_else(|| expected("text, in quotes", value))
}

fn list(value: &Value) -> Result<&[Value], String> {
    let list = value.as_array().map(Vec::as_slice);
    list.ok_or_else(|| expected("a list, with `- ` before each item", value))
}

fn items<T>(value: &Value, read: fn(&Value) -> Result<T, String>) -> Result<Vec<T>, String> {
    (list(value)?.iter().enumerate())
        .map(|(index, item)| read(item).map_err(|cause| format!("item {}: {cause}", index + 1)))
        .collect()
}

fn each<'a>(
    fields: &'a Map<String, Value>,
    mut read: impl FnMut(&str, &'a Value) -> Result<(), String>,
) -> Result<(), String> {
    fields.iter().try_for_each(|(key, value)| {
        read(key, value).map_err(|cause| format!("{}: {cause}", printable(key, 80)))
    })
}

fn unknown(fields: &str) -> String {
    format!("unknown field; the fields here are {fields}")
}

fn expected(what: &str, found: &Value) -> String {
    let found = match found {
        Value::Null => "nothing".into(),
        other => printable(&other.to_string(), 60),
    };
    format!("expected {what}, but found {found}")
}
