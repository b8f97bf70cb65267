//! The attestation report and the firmware's status codes against the `sev` crate.

use sev::error::SevError;
use sev::firmware::guest::AttestationReport;
use sev::firmware::host::TcbVersion;
use sev::parser::ByteParser;
use wallet_abi::snp::message::status;
use wallet_abi::snp::report::{Report, Signature};
use zerocopy::{FromZeros, IntoBytes};

#[test]
fn the_crate_finds_each_field_of_a_report_where_we_put_it() {
    let ours = Report {
        version: 3,
        guest_svn: 2,
        policy: 0x3_0103,
        family_id: [4; 16],
        image_id: [5; 16],
        vmpl: 6,
        signature_algorithm: 7,
        current_tcb: 8,
        platform_info: 9,
        key_info: 1,
        report_data: [11; 64],
        measurement: [12; 48],
        host_data: [13; 32],
        id_key_digest: [14; 48],
        author_key_digest: [15; 48],
        report_id: [16; 32],
        report_id_ma: [17; 32],
        reported_tcb: 18,
        cpuid_family: 0x19,
        cpuid_model: 1,
        cpuid_stepping: 19,
        chip_id: [20; 64],
        committed_tcb: 21,
        current_build: 22,
        current_minor: 23,
        current_major: 24,
        committed_build: 25,
        committed_minor: 26,
        committed_major: 27,
        launch_tcb: 28,
        signature: Signature {
            r: [29; 72],
            s: [30; 72],
            ..Signature::new_zeroed()
        },
        ..Report::new_zeroed()
    };
    let theirs = AttestationReport::from_bytes(ours.as_bytes()).unwrap();

    macro_rules! same {
        ($($field:ident)*) => { $(assert_eq!(ours.$field, theirs.$field, stringify!($field));)* };
    }
    same!(version guest_svn family_id image_id vmpl report_data measurement host_data);
    same!(id_key_digest author_key_digest report_id report_id_ma chip_id);
    assert_eq!(ours.policy, u64::from(theirs.policy));
    assert_eq!(ours.signature_algorithm, theirs.sig_algo);
    assert_eq!(ours.platform_info, u64::from(theirs.plat_info));
    assert_eq!(ours.key_info, u32::from(theirs.key_info));
    let tcbs = [
        theirs.current_tcb,
        theirs.reported_tcb,
        theirs.committed_tcb,
        theirs.launch_tcb,
    ];
    assert_eq!(tcbs.map(|tcb: TcbVersion| tcb.bootloader), [8, 18, 21, 28]);
    let processor = [theirs.cpuid_fam_id, theirs.cpuid_mod_id, theirs.cpuid_step];
    assert_eq!(processor, [0x19, 1, 19].map(Some));
    let versions = [theirs.current, theirs.committed].map(|v| [v.build, v.minor, v.major]);
    assert_eq!(versions, [[22, 23, 24], [25, 26, 27]]);
    assert_eq!(
        (theirs.signature.r(), theirs.signature.s()),
        (&[29; 72], &[30; 72])
    );
}

#[test]
fn status_codes() {
    assert_eq!(status::BAD_MEASUREMENT, SevError::BadMeasurement as u32);
    assert_eq!(status::INVALID_PARAMETER, SevError::InvalidParam as u32);
    assert_eq!(status::AEAD_OVERFLOW, SevError::AEADOFlow as u32);
    assert_eq!(status::INVALID_KEY, SevError::InvalidKey as u32);
}
