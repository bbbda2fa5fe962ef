use super::{Clue, Profiles};

const VSPHERE: &str = "csi.vsphere.vmware.com";
const EBS: &str = "ebs.csi.aws.com";

fn with(text: &str) -> Profiles {
    Profiles::parse("own.yaml", text).unwrap()
}

#[test]
fn each_built_in_profile_says_where_it_comes_from() {
    for entry in Profiles::default().built_in.iter() {
        let told = [&entry.title, &entry.source, &entry.tested];
        assert!(told.iter().all(|it| !it.is_empty()), "{}", entry.name);
    }
}

#[test]
fn the_manuals_table_is_current() {
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/drivers.md");
    let page = std::fs::read_to_string(page).unwrap();
    let fresh = Profiles::with_table(&page).unwrap();
    assert!(
        fresh == page,
        "docs/drivers.md is stale: run `make manifests`"
    );
    let edited = page.replace("linstor.csi.linbit.com`", "other`");
    assert!(Profiles::with_table(&edited).unwrap() != edited);
}

#[test]
fn a_handle_can_be_an_exception() {
    let profiles = Profiles::default();
    assert!(!profiles.of(EBS, "vol-1").device_stays);
    let local = profiles.of(EBS, "local-ebs://dev/xvdbz");
    assert!(local.device_stays && !local.listed_by_cloud);
    for (handle, dies) in [("a/B.VMDK", true), ("[ds] a/b", true), ("6f1c", false)] {
        assert_eq!(profiles.of(VSPHERE, handle).dies_with_vm, dies, "{handle}");
    }
}

#[test]
fn a_driver_with_no_profile_must_leave_and_outlives_its_vm() {
    let profiles = Profiles::default();
    let traits = profiles.of("new.example", "local-ebs://x.vmdk");
    assert!(!traits.known && traits.listed_by_cloud);
    assert!(!traits.device_stays && !traits.mount_stays && !traits.dies_with_vm);
    assert_eq!(profiles.clues("new.example"), None);
}

#[test]
fn an_operators_entry_overrides_only_what_it_gives() {
    let profiles = with(&format!(
        "- {{name: {VSPHERE}, mountStays: true, diesWithVM: false}}"
    ));
    let vmdk = profiles.of(VSPHERE, "[ds] a.vmdk");
    assert!(vmdk.mount_stays && vmdk.dies_with_vm && !vmdk.risk_from_operator);
    assert_eq!(profiles.clues(VSPHERE), Profiles::default().clues(VSPHERE));

    let profiles = with(&format!(
        "- {{name: {VSPHERE}, clues: [], handles: [{{match: '*', diesWithVM: false}}]}}"
    ));
    let vmdk = profiles.of(VSPHERE, "[ds] a.vmdk");
    assert!(!vmdk.dies_with_vm && vmdk.risk_from_operator);
    assert_eq!(profiles.clues(VSPHERE), Some(&[][..]));
}

#[test]
fn a_later_entry_wins() {
    let profiles = with(
        "- {name: '*.example', deviceStays: true, mountStays: true, clues: [handle]}\n\
         - {name: b.example, deviceStays: false, clues: [{value: wwn}]}",
    );
    let (a, b) = (profiles.of("a.example", ""), profiles.of("b.example", ""));
    assert!(a.known && a.device_stays && !b.device_stays && b.mount_stays);
    let wwn = [Clue::Value("wwn".into())];
    assert_eq!(profiles.clues("b.example"), Some(&wwn[..]));
}

#[test]
fn a_driver_under_a_prefix_keeps_its_clues() {
    let profiles = Profiles::default();
    assert!(profiles.clues(EBS).is_some());
    assert_eq!(profiles.clues(&format!("a.{EBS}")), profiles.clues(EBS));
}

#[test]
fn every_usual_way_to_write_a_file_means_the_same() {
    let plain = "version: 1\ndrivers:\n  - name: a.example\n    deviceStays: true\n";
    for text in [
        plain,
        &format!("\u{feff}{plain}"),
        &plain.replace('\n', "\r\n"),
        &format!("---\n# ours\n{plain}...\n"),
        &plain.replace("version: 1\n", ""),
        &plain.replace('1', "\"1\""),
        &plain.replace("true", "True"),
        &plain.replace("true", "yes"),
        "- name: a.example\n  deviceStays: true",
        "{\n\t\"version\": 1,\n\t\"drivers\": [{\"name\":\"a.example\",\"deviceStays\":true}]\n}",
        "- &a {name: b.example, deviceStays: true}\n- {<<: *a, name: a.example}",
    ] {
        assert!(with(text).of("a.example", "").device_stays, "{text}");
    }
    for text in ["", "\n# none yet\n", "drivers:", "version: 1", "[]", "{}"] {
        let profiles = with(text);
        assert!(profiles.operators.is_empty() && profiles.of(EBS, "").known);
    }
}

#[test]
fn an_error_names_the_file_the_entry_and_the_field() {
    for (text, wanted) in [
        ("version: 2\nall: []", "version: expected 1"),
        ("driver: []", "driver: unknown field"),
        ("drivers: {name: a}", "drivers: expected a list"),
        ("a.example", "expected `drivers:`"),
        ("- a.example", "entry 1: expected `name: DRIVER`"),
        ("- title: A", "entry 1: name: missing"),
        ("- name: ''", "entry 1: name: empty"),
        ("- name:", "entry 1: name: expected text"),
        (
            "- name: a,b",
            "entry 1 (a,b): name: no driver's name has ','",
        ),
        ("- name: 'a[b'", "entry 1 (a[b): name: not a glob"),
        ("- name: a\n- name: a", "entry 2 (a): name: entry 1 has it"),
        (
            "- {name: a, diesWithVm: true}",
            "entry 1 (a): diesWithVm: unknown field",
        ),
        (
            "- {name: a, mountStays: 1}",
            "entry 1 (a): mountStays: expected true or",
        ),
        (
            "- {name: a, mountStays: }",
            "entry 1 (a): mountStays: expected true or",
        ),
        (
            "- {name: a, tested: often}",
            "entry 1 (a): tested: expected read",
        ),
        (
            "- {name: a, clues: handle}",
            "entry 1 (a): clues: expected a list",
        ),
        (
            "- {name: a, clues: [handle, value]}",
            "entry 1 (a): clues: item 2: expected",
        ),
        (
            "- {name: a, handles: [{mountStays: true}]}",
            "entry 1 (a): handles: item 1: match: missing",
        ),
        (
            "- {name: a, handles: [{match: '[', mountStays: true}]}",
            "entry 1 (a): handles: item 1: match: not a glob",
        ),
        (
            "- {name: a, handles: [{match: x}]}",
            "entry 1 (a): handles: item 1: it changes nothing",
        ),
        (
            "- {name: a, handles: [{match: x, note: n}]}",
            "entry 1 (a): handles: item 1: note: unknown",
        ),
        (
            "- name: a\n  \"\\e[2J\": 1",
            r"entry 1 (a): \u{1b}[2J: unknown",
        ),
    ] {
        let error = Profiles::parse("own.yaml", text).unwrap_err().to_string();
        assert!(error.starts_with(&format!("own.yaml: {wanted}")), "{error}");
    }
}

#[test]
fn what_the_parser_refuses_is_placed_by_its_line() {
    for text in [
        "- name: a\n  mountStays: true\n  mountStays: false",
        "- name: a\n- name: b\n- name: *rbd.example",
        "- name: a\n---\n- name: b",
    ] {
        let error = Profiles::parse("own.yaml", text).unwrap_err().to_string();
        assert!(error.contains("line 3"), "{error}");
    }
    let error = Profiles::load("/no/such.yaml").unwrap_err().to_string();
    assert!(error.starts_with("/no/such.yaml: No such file"), "{error}");
}
