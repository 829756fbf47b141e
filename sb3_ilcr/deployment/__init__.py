"""From recordings to a deployed policy: what the ``train``, ``evaluate`` and ``export`` commands do."""
