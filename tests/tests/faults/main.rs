//! The verdict under every condition that an operator can meet, against a real API server and
//! Cluster API's own controllers. Needs root.
