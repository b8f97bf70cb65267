//! AMD's SEV-SNP structures and protocols.
