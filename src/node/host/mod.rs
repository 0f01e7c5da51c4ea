//! The machine: its files, its processes, its static pods, kubelet and systemd.

pub(crate) mod backups;
pub(crate) mod clock;
pub(crate) mod command;
pub(crate) mod config_maps;
pub(crate) mod installed;
pub(crate) mod interrupts;
pub(crate) mod kubelet_settings;
pub(crate) mod lock;
pub(crate) mod pem_file;
pub(crate) mod processes;
pub(crate) mod programs;
pub(crate) mod progress;
pub(crate) mod restart;
pub(crate) mod settings;
pub(crate) mod startable;
pub(crate) mod static_pods;
pub(crate) mod swap;
pub(crate) mod view;
