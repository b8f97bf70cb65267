//! Verifies a report with the `sev` crate alone, and prints its VMPL, measurement and report data.
//!
//! Usage: `sev_verify REPORT CERTIFICATE_TABLE ROOT_PEM`

use std::error::Error;
use std::{env, fs};

use sev::certs::snp::{Certificate, Chain, Verifiable};
use sev::firmware::guest::AttestationReport;
use sev::firmware::host::CertTableEntry;
use sev::parser::ByteParser;

fn main() -> Result<(), Box<dyn Error>> {
    let files: Vec<Vec<u8>> = env::args_os()
        .skip(1)
        .map(fs::read)
        .collect::<Result<_, _>>()?;
    let Ok([report, mut table, root]) = <[_; 3]>::try_from(files) else {
        return Err("give a report, a certificate table and the root's PEM file".into());
    };
    let report = AttestationReport::from_bytes(&report)?;
    let mut chain =
        Chain::from_cert_table_der(CertTableEntry::vec_bytes_to_cert_table(&mut table)?)?;
    chain.ca.ark = Certificate::from_pem(&root)?;
    (&chain, &report).verify()?;
    println!(
        "({}, {:?}, {:?})",
        report.vmpl, report.measurement, report.report_data
    );
    Ok(())
}
