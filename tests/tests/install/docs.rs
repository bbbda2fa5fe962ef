//! The reference pages list every public name, and nothing that has gone.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;
use unmoor_tests::{binaries, host::process::command};

use crate::{
    helm::{AGENT, COORDINATOR},
    read, run, words,
};

/// What is in backticks in the first column of a section's tables.
pub fn listed(page: &str, heading: &str) -> Result<BTreeSet<String>> {
    let page = read(page)?;
    let section = page
        .split("\n## ")
        .filter(|section| section.lines().next() == Some(heading));
    let rows = section
        .flat_map(str::lines)
        .filter_map(|row| row.strip_prefix("| "));
    let cells = rows.filter_map(|row| row.split(" | ").next());
    let quoted = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    Ok(quoted
        .filter_map(|name| name.split(' ').next())
        .map(String::from)
        .collect())
}

#[track_caller]
pub fn assert_same(listed: &BTreeSet<String>, real: &BTreeSet<String>) {
    let (missing, stale) = (real - listed, listed - real);
    assert!(!real.is_empty());
    assert!(
        missing.is_empty() && stale.is_empty(),
        "not in the docs: {missing:?}; only in the docs: {stale:?}"
    );
}

fn configuration(heading: &str) -> Result<BTreeSet<String>> {
    listed("docs/configuration.md", heading)
}

#[test]
fn every_flag_is_listed_and_reads_its_variable() -> Result<()> {
    for (program, commands, heading) in [
        ("unmoor-coordinator", &["run"][..], "Coordinator flags"),
        ("unmoor-agent", &["run", "inspect", "wait"], "Agent flags"),
    ] {
        let mut flags = BTreeSet::new();
        for name in commands {
            let help = run(command(binaries::built(program)?).args([name, "--help"]))?;
            let lines = help
                .lines()
                .filter(|line| line.starts_with("  -") || line.starts_with("      --"));
            let found = lines.filter_map(|line| words(line, "--", "-").next());
            for flag in found.filter(|flag| *flag != "--help") {
                let variable = format!("UNMOOR_{}", flag[2..].to_uppercase().replace('-', "_"));
                assert!(
                    words(&help, "UNMOOR_", "_").any(|word| word == variable),
                    "{flag}"
                );
                flags.insert(flag.to_owned());
            }
        }
        assert_same(&configuration(heading)?, &flags);
    }
    Ok(())
}

/// The dotted paths of a schema's leaves.
fn leaves(schema: &Value, path: &str, found: &mut BTreeSet<String>) {
    match schema["properties"].as_object() {
        Some(fields) if !["agent.", "dial.tls.certManager.issuerRef."].contains(&path) => {
            for (name, field) in fields {
                leaves(field, &format!("{path}{name}."), found);
            }
        }
        _ => drop(found.insert(path.trim_end_matches('.').into())),
    }
}

#[test]
fn every_chart_value_is_listed() -> Result<()> {
    for (chart, heading) in [
        (COORDINATOR, "Values of the chart unmoor"),
        (AGENT, "Values of the chart unmoor-agent"),
    ] {
        let mut values = BTreeSet::new();
        let schema = serde_json::from_str(&read(&format!("{chart}/values.schema.json"))?)?;
        leaves(&schema, "", &mut values);
        assert_same(
            &(&configuration(heading)? | &configuration("Values of both charts")?),
            &values,
        );
    }
    Ok(())
}

#[test]
fn every_label_and_annotation_is_listed() -> Result<()> {
    let names = read("coordinator/core/src/model/names.rs")?;
    let page = read("docs/configuration.md")?;
    let ours = |text| {
        words(text, "unmoor.dev/", "./-")
            .map(String::from)
            .collect()
    };
    assert_same(&ours(&page), &ours(&names));
    Ok(())
}
