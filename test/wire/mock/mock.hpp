#pragma once

#include <memory>
#include <string>

#include "control/proof.hpp"
#include "fabric/endpoint.hpp"
#include "mock/messages.hpp"

namespace yonder::mock {

constexpr const char* token = "the tests' token";

/// libfabric's tcp on loopback, and some memory there that peers may read and write.
struct Fabric {
  Fabric();

  [[nodiscard]] const fabric::Offer& offer() const { return rail.provider().offer; }
  /// A region in that memory. Without its key, a peer has to ask for slots.
  [[nodiscard]] Descriptor describe(bool with_key) const;

  fabric::Rail rail;
  Bytes memory;
  std::unique_ptr<fabric::Mr> registered;
};

/// A peer that takes the protocol one step at a time, so that a test can stray at any of them.
/// The fabric addresses that it gives out are always its own.
class Mock : private fabric::Endpoint::Observer {
 public:
  Mock(Fabric& fabric, Line connection);
  Mock(const Mock&) = delete;
  Mock& operator=(const Mock&) = delete;
  ~Mock() override { endpoint_.close(); }

  // The connecting side's steps, in their order.
  void say_hello();
  void send_offer(ByteView parameters, const std::string& secret = token);
  void take_welcome();
  void dial_fabric();
  [[nodiscard]] Frame own_ready() const { return ready(contact_); }
  /// All of them, until the context serves requests. Without features, it passes for release 0.1.
  void join(std::uint64_t features = 0);

  // The listening side's.
  void answer_hello();
  void send_welcome(ByteView parameters, const std::string& secret = token);

  /// Discards messages until the context has handled all that were sent. False if it has closed.
  bool catch_up();
  /// Opens it under that handle, and throws the owner's refusal.
  void open_region(std::uint64_t handle, const std::string& name);

  Line line;

 private:
  void poll_fabric();
  void run_blocking(const void* strand, std::function<void()> work,
                    std::function<void(const Error*)> then) override;
  void on_invitation(const Bytes& invitation) override { invitation_ = invitation; }
  void on_endpoint_up(const fabric::Endpoint::Contact& own) override {
    contact_ = wire::encode(wire::Contact{own.address, own.key});
  }
  void on_endpoint_replaced() override {}
  void on_endpoint_usable() override {}
  void on_endpoint_broken(const Error& /*error*/) override {}

  void send_proven(Message type, control::Role role, ByteView body, const std::string& secret);

  Fabric& fabric_;
  fabric::Endpoint endpoint_;
  control::Challenges challenges_;
  Bytes invitation_;
  Bytes contact_;
  bool is_polling_ = false;
  std::vector<std::function<void()>> after_poll_;
};

}  // namespace yonder::mock
