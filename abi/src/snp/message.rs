//! Encrypted messages between a guest and the security processor (Firmware ABI 7 and 8.26).

use core::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::report::Report;

pub const ALGORITHM_AES_256_GCM: u8 = 1;
pub const HEADER_VERSION: u8 = 1;
/// The version of the report request and response.
pub const MESSAGE_VERSION: u8 = 1;
/// The bytes of the [`Header`] that are the associated data.
pub const AUTHENTICATED: Range<usize> = 0x30..0x60;
/// Bytes in [`Message::payload`].
pub const PAYLOAD_SIZE: usize = 4000;

/// Values of [`Header::message_type`]. A response's is its request's plus one.
pub mod kind {
    pub const KEY_REQUEST: u8 = 3;
    pub const KEY_RESPONSE: u8 = 4;
    pub const REPORT_REQUEST: u8 = 5;
    pub const REPORT_RESPONSE: u8 = 6;
}

/// The firmware's status codes.
pub mod status {
    pub const SUCCESS: u32 = 0;
    /// The message did not authenticate.
    pub const BAD_MEASUREMENT: u32 = 0x0B;
    pub const INVALID_PARAMETER: u32 = 0x16;
    /// The sequence number is not the next one.
    pub const AEAD_OVERFLOW: u32 = 0x1D;
    pub const INVALID_KEY: u32 = 0x27;
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    /// The GCM tag, then zeros.
    pub auth_tag: [u8; 32],
    /// Starts at 1 and counts requests and responses. With four zero bytes added it is the IV.
    pub sequence: u64,
    pub reserved_28: [u8; 8],
    pub algorithm: u8,
    pub header_version: u8,
    pub header_size: u16,
    pub message_type: u8,
    pub message_version: u8,
    pub message_size: u16,
    pub reserved_38: u32,
    pub vmpck: u8,
    pub reserved_3d: [u8; 35],
}

/// A request or response page.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Message {
    pub header: Header,
    pub payload: [u8; PAYLOAD_SIZE],
}

/// MSG_REPORT_REQ (Firmware ABI 7.3).
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ReportRequest {
    pub report_data: [u8; 64],
    /// The VMPL to put in the report: that of the VMPCK, or a less privileged one.
    pub vmpl: u32,
    /// 0 for the VLEK if there is one and else the VCEK, 1 for the VCEK, 2 for the VLEK.
    pub key_select: u32,
    pub reserved: [u8; 24],
}

/// MSG_REPORT_RSP (Firmware ABI 7.3).
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ReportResponse {
    pub status: u32,
    pub report_size: u32,
    pub reserved: [u8; 24],
    pub report: Report,
}
