package hearth.spark;

/** A failure whose message gives the cause and the fix. */
class HearthException extends RuntimeException {
  private static final long serialVersionUID = 1;

  HearthException(String message) {
    super(message);
  }

  /** The master is unreachable or busy, so the same call may work later. */
  static final class Unavailable extends HearthException {
    private static final long serialVersionUID = 1;

    /** A master answered, but could not serve the call, as while there is no leader. */
    final boolean wasReached;

    Unavailable(String message, boolean wasReached) {
      super(message);
      this.wasReached = wasReached;
    }
  }
}
