"""The methods of `Team`, in one base class for each job."""
