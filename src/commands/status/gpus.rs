//! The status's table of GPUs, with a bar for each one's memory.

use crate::commands::output::{
    BLUE, BOLD, GREEN, RED, WIDTH, YELLOW, cell, filled_cells, note, or_unknown, paint, wrapped,
};
use crate::host::calendar;
use crate::model::units::Bytes;
use crate::state::status::{
    GpuState, GpuStatus, MaintenanceStatus, Outsider, Status, describe_vanished,
};
use anstyle::Style;

const BAR_CELLS: usize = 15;
const MOST_OUTSIDERS: usize = 3;
/// The column at which the notes under a GPU start.
const GPU_NOTE: usize = 22;

pub(super) fn gpu_table(status: &Status) -> Vec<String> {
    let heading = format!(
        "GPU {:17} {:17} {:>8} {:>8} {:>8} {:>8} {:>4}",
        "MODEL", "MEMORY", "CAPACITY", "PROMISED", "USED", "ROOM", "BUSY"
    );
    let mut lines = vec![paint(BOLD, &heading)];
    lines.extend(status.gpus.iter().flat_map(gpu_lines));
    for uuid in &status.vanished {
        lines.extend(note(RED, 4, &describe_vanished(uuid)));
    }
    lines.push(format!(
        "{:GPU_NOTE$}{} used by leases  {} promised  {} used outside tfgpu",
        "",
        paint(GREEN, "#"),
        paint(BLUE, "="),
        paint(YELLOW, "!")
    ));
    lines
}

/// A MIG device's name ends in its profile, which tells more than its GPU's model does.
pub fn short_model(name: &str) -> &str {
    match name.find("MIG ") {
        Some(profile) => &name[profile..],
        None => name
            .trim_start_matches("NVIDIA ")
            .trim_start_matches("GeForce "),
    }
}

fn gpu_lines(gpu: &GpuStatus) -> Vec<String> {
    let start = format!("{:>3} {}", gpu.label(), cell(short_model(&gpu.name), 17));
    if gpu.state == GpuState::Unusable {
        let reason = cell(gpu.reason.as_deref().unwrap_or_default(), WIDTH - GPU_NOTE);
        let mut lines = vec![format!("{start} {}", paint(RED, reason.trim_end()))];
        lines.extend(wrapped(GPU_NOTE, gpu.remedy.as_deref().unwrap_or_default()));
        return lines;
    }
    let mut lines = vec![format!(
        "{start} {} {:>8} {:>8} {:>8} {:>8} {:>4}",
        bar(gpu),
        gpu.capacity_bytes,
        gpu.promised_bytes,
        or_unknown((!gpu.is_unopened).then(|| gpu.used_bytes.to_string())),
        gpu.room_bytes,
        or_unknown(gpu.utilization_percent.map(|percent| format!("{percent}%")))
    )];
    lines.extend(gpu_notes(gpu));
    lines
}

fn bar(gpu: &GpuStatus) -> String {
    let used_by_leases = gpu.used_bytes - gpu.outside_bytes;
    let promised = gpu
        .promised_bytes
        .min(gpu.capacity_bytes - gpu.outside_bytes)
        .max(used_by_leases);
    // Each part's end is rounded, and not its length, so that the lengths add up.
    let used_end = cells(used_by_leases, gpu);
    let promised_end = cells(promised, gpu);
    let outside_end = cells(promised + gpu.outside_bytes, gpu);
    format!(
        "[{}{}{}{}]",
        paint(GREEN, &"#".repeat(used_end)),
        paint(BLUE, &"=".repeat(promised_end - used_end)),
        paint(YELLOW, &"!".repeat(outside_end - promised_end)),
        ".".repeat(BAR_CELLS - outside_end)
    )
}

fn cells(bytes: Bytes, gpu: &GpuStatus) -> usize {
    filled_cells(bytes.over(gpu.capacity_bytes), BAR_CELLS)
}

fn gpu_notes(gpu: &GpuStatus) -> Vec<String> {
    let mut lines = Vec::new();
    for (style, text) in conditions(gpu) {
        lines.extend(note(style, GPU_NOTE, &text));
    }
    if gpu.exclusive {
        let text = "exclusive mode: one lease at a time; nvidia-smi -c DEFAULT lets it be shared";
        lines.extend(note(YELLOW, GPU_NOTE, text));
    }
    for outsider in gpu.outsiders.iter().take(MOST_OUTSIDERS) {
        lines.extend(note(YELLOW, GPU_NOTE, &describe_outsider(outsider)));
    }
    if gpu.outsiders.len() > MOST_OUTSIDERS {
        let text = format!("and {} more", gpu.outsiders.len() - MOST_OUTSIDERS);
        lines.extend(note(YELLOW, GPU_NOTE, &text));
    }
    lines
}

/// What keeps work off the GPU, or soon will. The text is untrusted.
pub fn conditions(gpu: &GpuStatus) -> Vec<(Style, String)> {
    let mut texts = Vec::new();
    match (gpu.state, gpu.reason.as_deref().unwrap_or_default()) {
        (GpuState::Ready, _) => {}
        (GpuState::Cordoned, "") => texts.push((RED, "cordoned".into())),
        (GpuState::Cordoned, reason) => texts.push((RED, format!("cordoned: {reason}"))),
        (GpuState::Unusable, reason) => texts.push((RED, reason.into())),
    }
    if let Some(warning) = &gpu.warning {
        texts.push((YELLOW, format!("in service, but {warning}")));
    }
    for reserved in gpu.reserved.iter().chain(&gpu.next_reserved) {
        let from = reserved
            .from
            .map(|from| format!(" from {}", calendar::date_and_time(from)));
        let until = calendar::date_and_time(reserved.until);
        texts.push((
            YELLOW,
            format!(
                "reserved for {}{} until {until}",
                reserved.holder,
                from.unwrap_or_default()
            ),
        ));
    }
    if let Some(MaintenanceStatus { at, reason }) = &gpu.maintenance {
        let why = if reason.is_empty() {
            String::new()
        } else {
            format!(" ({reason})")
        };
        texts.push((
            YELLOW,
            format!(
                "maintenance from {}{why}: work needs a --time that ends before",
                calendar::date_and_time(*at)
            ),
        ));
    }
    texts
}

fn describe_outsider(outsider: &Outsider) -> String {
    let Outsider {
        pid, user, command, ..
    } = outsider;
    let used = outsider
        .used_bytes
        .map_or("some".into(), |used| used.to_string());
    format!("{user} (pid {pid}, {command}) uses {used} outside tfgpu")
}
