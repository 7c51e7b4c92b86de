//! Text in a fixed space, for when there is no memory to allocate.

use std::fmt;

/// At most `N` bytes of UTF-8. An empty one is all zeros, so it adds nothing to the module.
pub struct Text<const N: usize> {
    bytes: [u8; N],
    length: usize,
}

impl<const N: usize> Text<N> {
    pub const fn new() -> Self {
        Self {
            bytes: [0; N],
            length: 0,
        }
    }

    /// The text, or as much as is valid if a trap cut a write short.
    pub fn as_str(&self) -> &str {
        let mut chunks = self.bytes[..self.length].utf8_chunks();
        chunks.next().map_or("", |chunk| chunk.valid())
    }

    pub fn clear(&mut self) {
        self.length = 0;
    }

    /// Appends as much as fits.
    pub fn push(&mut self, text: &str) {
        let mut count = text.len().min(N - self.length);
        while !text.is_char_boundary(count) {
            count -= 1;
        }
        self.bytes[self.length..][..count].copy_from_slice(&text.as_bytes()[..count]);
        self.length += count;
    }

    /// Appends, and makes room by forgetting the start.
    pub fn push_over(&mut self, text: &str) {
        let text = last_bytes(text, N);
        if self.length + text.len() > N {
            // Freeing half at once keeps many small writes linear.
            let kept = last_bytes(self.as_str(), (N - text.len()).min(N / 2)).len();
            self.bytes.copy_within(self.length - kept..self.length, 0);
            self.length = kept;
        }
        self.push(text);
    }

    /// Appends `text` as a JSON string, which takes up to six bytes for each of its own.
    pub fn push_quoted(&mut self, text: &str) {
        use fmt::Write;
        self.push("\"");
        for character in text.chars() {
            let _ = match character {
                '"' | '\\' | '\0'..='\x1f' => write!(self, "\\u{:04x}", u32::from(character)),
                _ => self.write_char(character),
            };
        }
        self.push("\"");
    }
}

impl<const N: usize> fmt::Write for Text<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text);
        Ok(())
    }
}

/// The longest end of `text` that has at most `count` bytes.
pub fn last_bytes(text: &str, count: usize) -> &str {
    let mut start = text.len().saturating_sub(count);
    while !text.is_char_boundary(start) {
        start += 1;
    }
    &text[start..]
}
