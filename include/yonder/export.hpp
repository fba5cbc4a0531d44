#pragma once

/// Marks what libyonder exports. Every other symbol is hidden.
#define YONDER_API __attribute__((visibility("default")))
