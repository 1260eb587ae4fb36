//! How entries are named.

const MAX_LABEL: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Image,
    StandIn,
    Session,
    Runtime,
    Auditor,
    Resident,
    Command,
}

impl Kind {
    fn prefix_and_suffix(self) -> (&'static str, &'static str) {
        match self {
            Self::Image => ("image", ""),
            Self::StandIn => ("stand-in", ".so"),
            Self::Session => ("session", ""),
            Self::Runtime => ("runtime", ".so"),
            Self::Auditor => ("auditor", ".so"),
            Self::Resident => ("resident", ""),
            Self::Command => ("bulkhead", ""),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    kind: Kind,
    hash: blake3::Hash,
    label: String,
}

impl Key {
    /// `inputs` must determine the entry's bytes.
    pub fn new(kind: Kind, inputs: &[&[u8]]) -> Self {
        let mut hasher = blake3::Hasher::new();
        for input in inputs {
            hasher.update(blake3::hash(input).as_bytes());
        }
        Self { kind, hash: hasher.finalize(), label: String::new() }
    }

    /// Adds the plain part of `label` to the entry's name, where a profiler will show it.
    pub fn labelled(self, label: &str) -> Self {
        let plain = label.chars().filter(|it| it.is_ascii_alphanumeric() || "._+-".contains(*it));
        Self { label: plain.take(MAX_LABEL).chain(['-']).collect(), ..self }
    }

    pub(crate) fn file_name(&self) -> String {
        let (prefix, suffix) = self.kind.prefix_and_suffix();
        format!("{prefix}-{}{}{suffix}", self.label, &self.hash.to_hex()[..40])
    }
}
