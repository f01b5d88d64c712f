/// Edits aim at stretches of this many bytes that are not all zeros, since files are mostly padding.
const STRETCH: usize = 16;

/// Valid bytes, and the places in them that are worth changing.
pub struct Sample {
    bytes: Vec<u8>,
    stretches: Vec<usize>,
}

impl Sample {
    pub fn new(bytes: Vec<u8>) -> Self {
        let used = |at: &usize| bytes[*at..].iter().take(STRETCH).any(|byte| *byte != 0);
        let stretches = (0..bytes.len()).step_by(STRETCH).filter(used).collect();
        Self { bytes, stretches }
    }

    /// An edit is two bytes for the stretch, one for the place in it and the length, and the new
    /// bytes. One that has no new bytes left cuts the sample off there.
    pub fn edited(&self, mut input: &[u8]) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        while let Some((&[low, high, shape], rest)) = input.split_first_chunk() {
            let stretch = usize::from(u16::from_le_bytes([low, high])) % self.stretches.len();
            let at = self.stretches[stretch] + usize::from(shape) % STRETCH;
            let new;
            (new, input) = rest.split_at(rest.len().min(1 + usize::from(shape >> 4) % 8));
            bytes.iter_mut().skip(at).zip(new).for_each(|(old, new)| *old = *new);
            if new.is_empty() {
                bytes.truncate(at);
            }
        }
        bytes
    }
}
