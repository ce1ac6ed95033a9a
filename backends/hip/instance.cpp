#include "instance.hpp"

namespace pagequilt::hip {

pq_status translate(hipError_t code) {
  switch (code) {
    case hipErrorOutOfMemory:
      return PQ_ERROR_OUT_OF_MEMORY;
    case hipErrorInvalidValue:
    case hipErrorInvalidDevicePointer:
    case hipErrorInvalidHandle:
    case hipErrorInvalidContext:
    case hipErrorHostMemoryNotRegistered:
    case hipErrorContextIsDestroyed:  // AMD's answer to a bad stream or event.
      return PQ_ERROR_INVALID_ARGUMENT;
    case hipErrorNotSupported:
    case hipErrorPeerAccessUnsupported:
      return PQ_ERROR_UNSUPPORTED;
    case hipErrorNoDevice:
    case hipErrorInvalidDevice:
    case hipErrorInsufficientDriver:
      return PQ_ERROR_UNAVAILABLE;
    case hipErrorNotReady:
      return PQ_ERROR_NOT_READY;
    case hipErrorHostMemoryAlreadyRegistered:
      return PQ_ERROR_ALREADY_REGISTERED;
    // The runtime has gone, or a kernel faulted: every later call fails the same way.
    case hipErrorDeinitialized:
    case hipErrorNotInitialized:
    case hipErrorECCNotCorrectable:
    case hipErrorIllegalAddress:
    case hipErrorLaunchTimeOut:
    case hipErrorAssert:
    case hipErrorLaunchFailure:
      return PQ_ERROR_CONTEXT_LOST;
    default:
      return code >= hipErrorStreamCaptureUnsupported && code <= hipErrorStreamCaptureWrongThread
                 ? PQ_ERROR_CAPTURE
                 : PQ_ERROR_DRIVER;
  }
}

}  // namespace pagequilt::hip
