//! PostgreSQL's messages, as far as the proxy reads and writes them. Nothing here trusts a length.

/// The largest message that is held whole.
const LARGEST: usize = 64 << 20;
/// `COPY` data may be cut anywhere, so a large message of it goes on in pieces.
const PIECE_OF_A_COPY: usize = 64 << 10;
const LARGEST_OPENING: usize = 10_000;
const HEADER: usize = 5;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a message is not PostgreSQL's protocol, or is larger than {} MB", LARGEST >> 20)]
pub struct Malformed;

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub tag: u8,
    pub body: Vec<u8>,
}

/// Cuts a stream of bytes into messages.
#[derive(Default)]
pub struct Decoder {
    bytes: Vec<u8>,
    start: usize,
    /// What is left of a large message of `COPY` data.
    rest_of_a_copy: usize,
}

/// Reads the fields of a message in turn.
pub struct Fields<'a>(pub &'a [u8]);

impl Message {
    pub fn new(tag: u8, parts: &[&[u8]]) -> Self {
        Self {
            tag,
            body: parts.concat(),
        }
    }

    pub fn query(sql: &str) -> Self {
        Self::new(b'Q', &[sql.as_bytes(), b"\0"])
    }

    pub fn fatal(sqlstate: &str, text: &str) -> Self {
        Self::new(
            b'E',
            &[
                b"SFATAL\0VFATAL\0C",
                sqlstate.as_bytes(),
                b"\0M",
                text.as_bytes(),
                b"\0\0",
            ],
        )
    }

    pub fn fields(&self) -> Fields<'_> {
        Fields(&self.body)
    }

    pub fn encoded(&self) -> Vec<u8> {
        [&[self.tag][..], &with_length(&self.body)].concat()
    }
}

/// The length counts itself.
pub fn with_length(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 4).to_be_bytes()[..], body].concat()
}

impl Decoder {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.start));
        self.bytes.extend_from_slice(bytes);
    }

    fn take(&mut self, skipped: usize, length: usize) -> Option<Vec<u8>> {
        let body = self
            .bytes
            .get(self.start + skipped..self.start + skipped + length)?
            .to_vec();
        self.start += skipped + length;
        Some(body)
    }

    /// Of the body, given where its length field is.
    fn length_at(&self, offset: usize) -> Result<Option<usize>, Malformed> {
        let Ok(length) = Fields(self.bytes.get(self.start + offset..).unwrap_or_default()).u32()
        else {
            return Ok(None);
        };
        (length as usize).checked_sub(4).map(Some).ok_or(Malformed)
    }

    /// A client's first message has no tag.
    pub fn opening(&mut self) -> Result<Option<Message>, Malformed> {
        match self.length_at(0)? {
            Some(length) if length > LARGEST_OPENING => Err(Malformed),
            length => Ok(length
                .and_then(|length| self.take(4, length))
                .map(|body| Message { tag: 0, body })),
        }
    }

    /// `None` until a whole one is there.
    pub fn message(&mut self) -> Result<Option<Message>, Malformed> {
        if self.rest_of_a_copy == 0 {
            let Some(length) = self.length_at(1)? else {
                return Ok(None);
            };
            let tag = self.bytes[self.start];
            if tag != b'd' || length <= PIECE_OF_A_COPY {
                return if length > LARGEST {
                    Err(Malformed)
                } else {
                    Ok(self.take(HEADER, length).map(|body| Message { tag, body }))
                };
            }
            self.start += HEADER;
            self.rest_of_a_copy = length;
        }
        let Some(body) = self.take(0, self.rest_of_a_copy.min(PIECE_OF_A_COPY)) else {
            return Ok(None);
        };
        self.rest_of_a_copy -= body.len();
        Ok(Some(Message { tag: b'd', body }))
    }
}

impl<'a> Fields<'a> {
    fn array<const LENGTH: usize>(&mut self) -> Result<[u8; LENGTH], Malformed> {
        let (first, rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        self.0 = rest;
        Ok(*first)
    }

    pub fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn text(&mut self) -> Result<String, Malformed> {
        let end = self.0.iter().position(|byte| *byte == 0).ok_or(Malformed)?;
        let text = String::from_utf8_lossy(&self.0[..end]).into_owned();
        self.0 = &self.0[end + 1..];
        Ok(text)
    }

    /// A parameter or a column. `None` is null.
    pub fn value(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        let Ok(length) = usize::try_from(self.u32()?.cast_signed()) else {
            return Ok(None);
        };
        let (value, rest) = self.0.split_at_checked(length).ok_or(Malformed)?;
        self.0 = rest;
        Ok(Some(value))
    }

    /// A count, and then that many items.
    pub fn list<T>(
        &mut self,
        item: fn(&mut Self) -> Result<T, Malformed>,
    ) -> Result<Vec<T>, Malformed> {
        (0..self.u16()?).map(|_| item(self)).collect()
    }
}
