//! The hold for a Departure whose evidence cannot be read. It may name a volume at risk.

use crate::{
    departure::Stored,
    verdict::{Effect, Evidence, Reason, Verdict, Vm, bullets_of},
};

/// Turns a verdict that would let the Machine go into a hold, and returns the message for that.
pub(super) fn hold(
    record: &Stored,
    evidence: &Evidence,
    verdict: &mut Verdict,
    hooked: bool,
) -> Option<String> {
    let protects = hooked && evidence.at_hook && evidence.vm != Vm::Gone;
    let field = record.lost.as_ref().filter(|_| protects)?;
    let usual = verdict.message(evidence);
    if verdict.effect != Effect::Hold {
        (verdict.reason, verdict.effect) = (Reason::GuestUnknown, Effect::Hold);
    }
    (verdict.release, verdict.review_at) = (false, None);
    let headline = format!(
        "Held: this release of Unmoor cannot read {field} of Departure {}, which may name volumes \
         that no witness sees now. Run the release that wrote it; or check the volumes that it \
         names, then delete it to have the Machine judged afresh.",
        record.key
    );
    let lines: Vec<_> = [&*headline].into_iter().chain(bullets_of(&usual)).collect();
    Some(lines.join("\n* "))
}
