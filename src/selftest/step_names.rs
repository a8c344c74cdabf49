//! The names of the steps, in the order in which they run.

pub const INVENTORY: &str = "inventory";
pub const MEMORY: &str = "memory";
pub const CONTAINER: &str = "container";
pub const HARD_LIMIT: &str = "hard-limit";
pub const BUSY: &str = "busy";
/// Each framework's step has the name of its Python module.
pub const FRAMEWORKS: [&str; 4] = ["tensorflow", "torch", "jax", "cupy"];
pub const NAMES: &str = "cap-names";
pub const SIZE: &str = "cap-size";
pub const KINDS: &str = "cap-kinds";
pub const SHARED: &str = "cap-shared";
pub const RESIZE: &str = "cap-resize";
pub const NAMESPACE: &str = "cap-pidns";
pub const NUMBERS: &str = "cap-number";
pub const RUNTIME: &str = "cap-cudart";
pub const LOGIN: &str = "cap-login";
pub const LOADER: &str = "cap-loader";
pub const SAVE: &str = "cap-save";

/// The self-test proves nothing unless one of these passes.
pub const CUDA_STEPS: [&str; 3] = [MEMORY, CONTAINER, HARD_LIMIT];
pub const LIBRARY_STEPS: [&str; 10] = [
    NAMES, SIZE, KINDS, SHARED, RESIZE, NAMESPACE, NUMBERS, RUNTIME, LOGIN, LOADER,
];

/// A host that allows no namespaces runs no containers, and one with no framework has no use for the loader.
/// Fixed shares do without resizing, and without logins.
pub fn is_needed_for_proof(step: &str) -> bool {
    LIBRARY_STEPS.contains(&step) && ![RESIZE, NAMESPACE, LOGIN, LOADER].contains(&step)
}
