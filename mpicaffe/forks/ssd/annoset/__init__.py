"""Making what SSD's nets read: databases, label maps and lists of sizes."""
